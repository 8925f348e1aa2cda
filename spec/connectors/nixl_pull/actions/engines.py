"""The two busy loops. A step that would change nothing is left out."""

from model import WEAK, action, require
from spec.connectors.nixl_pull.actions.common import forget, is_up
from spec.connectors.nixl_pull.decode import D
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.state import State
from spec.vllm import batch_queue, engine_core
from spec.vllm.engine import Role


def lets_time_pass(s: State, role: Role) -> bool:
    """A busy loop turns in milliseconds: only a forward pass keeps an engine from its news."""
    if role.is_async:
        return batch_queue.lets_time_pass(s, role)
    return not engine_core.has_news(s, role)


@action(role=(P, D), fairness=WEAK)
def step_begins(s: State, role: Role) -> None:
    require(is_up(s))
    if role.is_async:
        require(batch_queue.has_news(s, role))
        batch_queue.schedule(s, role)
    else:
        require(engine_core.has_news(s, role))
        engine_core.begin_step(s, role)
    forget(s)


@action(role=[role for role in (P, D) if role.is_async], fairness=WEAK)
def worker_launches(s: State, role: Role) -> None:
    require(is_up(s))
    batch_queue.launch(s, role)
    forget(s)


@action(role=(P, D), fairness=WEAK)
def step_ends(s: State, role: Role) -> None:
    require(is_up(s))
    if role.is_async:
        batch_queue.end_step(s, role)
    else:
        engine_core.end_step(s, role)
    forget(s)
