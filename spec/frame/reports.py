"""A worker half reports the end of a transfer to its scheduler, and the trace says so."""

from model import say
from model.lang.narration import Function
from spec.frame.sizes import NAMES
from spec.vllm.components import ITS_SCHEDULER
from spec.vllm.engine import Engine


def report_sent(actor: str, engine: Engine, r: int, at: Function) -> None:
    say(actor, f"reports {NAMES[r]} as sent", at=at, to=ITS_SCHEDULER)
    engine.output[r].finished_sending = True


def report_received(actor: str, engine: Engine, r: int, has_failed: bool, at: Function) -> None:
    engine.output[r].finished_recving, engine.output[r].failed_recving = True, has_failed
    say(
        actor,
        f"reports {NAMES[r]} as {'failed' if has_failed else 'received'}",
        at=at,
        to=ITS_SCHEDULER,
    )
