"""One engine with its CPU tier, and its handlers for the frame. Request a2 has a's prompt."""

from typing import Annotated

from model import Record, Size, require
from spec.connectors.offloading import copier, steps
from spec.connectors.offloading.state import Offloading
from spec.connectors.offloading.world import STORES_BEAT_PREEMPTION
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.history import History
from spec.frame.protocol import Protocol, View
from spec.frame.sizes import IDS, MAX_TOKENS
from spec.vllm.engine import Engine, Role


class State(Record):
    submitted: Annotated[list[bool], Size(len(IDS))]
    engine: Engine
    offloading: Offloading
    has_preempted: bool = False
    history: History


def _engine(s: State) -> Engine:
    return s.engine


CONNECTOR = steps.Resuming("engine", _engine)
ENGINE = Role("engine", "engine", _engine, IDS, CONNECTOR, RECOMPUTES, MAX_TOKENS)


class OffloadingProtocol(Protocol):
    roles = (ENGINE,)
    skips_idle_steps = False
    keeps_kv = True

    def peers_are_idle(self, s: State) -> bool:
        return not CONNECTOR.has_pending_push_work(s)

    def is_clean(self, s: State) -> bool:
        return s.offloading.is_clean and not s.engine.keeps_stale_report

    def has_wasted_kv(self, s: State) -> bool:
        return steps.has_wasted_kv(s, s.engine)

    def begin_step(self, s: State, role: Role) -> None:
        steps.begin_step(s, role, CONNECTOR)
        require(not (STORES_BEAT_PREEMPTION and s.offloading.preempted_under_store))

    def end_step(self, s: State, role: Role) -> None:
        steps.end_step(s, role, CONNECTOR)

    def view(self, s: State) -> View:
        return super().view(s) | copier.view(s)


PROTOCOL = OffloadingProtocol()
