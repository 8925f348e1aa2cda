"""Time, which moves in ticks of a sixth of the protocol's lease or timeout."""

from collections.abc import Callable
from typing import Any

from model import STRONG, action, drive, elapse, require
from spec.frame.protocol import Protocol, awaits_peer, is_up
from spec.frame.sizes import IDS
from spec.vllm import batch_queue, engine_core
from spec.vllm.engine import Cluster, Role


def declare_clock(protocol: Protocol, tick_seconds: int) -> Callable[..., None]:
    """Declare the action time_passes, and return it."""

    @action(fairness=STRONG)
    def time_passes(s: Any) -> None:
        require(is_up(s) and all(_lets_time_pass(s, role) for role in protocol.roles))
        in_pass = any(role.engine(s).in_forward_pass for role in protocol.roles)
        is_stall = in_pass or any(protocol.is_owed(s, r) or protocol.is_held_up(s, r) for r in IDS)
        require(protocol.lets_time_pass(s, is_stall))
        drive("wait", lease_sixths=1)
        elapse(tick_seconds)
        is_delayed = _delayed(s, protocol)
        for r in IDS:
            if is_delayed[r]:
                s.history.record_stall(r)
        protocol.tick(s)
        for role in protocol.roles:
            # _POLL_ACTIVE_WINDOW_S and _INPUT_SPIN_DURATION_S are less than a tick.
            role.engine(s).polls = role.engine(s).takes_input = False

    return time_passes


def _delayed(s: Cluster, protocol: Protocol) -> list[bool]:
    """For each request, whether the outside world keeps it waiting, or one that it is behind."""
    engines = [role.engine(s) for role in protocol.roles]
    is_delayed = [
        protocol.is_owed(s, r)
        or (protocol.is_held_up(s, r) and any(each.knows(r) for each in engines))
        or any(e.in_forward_pass and (e.knows(r) or awaits_peer(r, *engines)) for e in engines)
        for r in IDS
    ]
    for _ in IDS[1:]:  # One that queues on P may have a block on D.
        ahead = [is_delayed[r] or s.history.excused[r] for r in IDS]
        is_delayed = [is_delayed[r] or protocol.queues_behind(s, r, ahead) for r in IDS]
    return is_delayed


def _lets_time_pass(s: Cluster, role: Role) -> bool:
    """A busy loop turns in milliseconds: only a forward pass keeps an engine from its news."""
    if role.is_async:
        return batch_queue.lets_time_pass(s, role)
    return not engine_core.has_news(s, role)
