"""Time."""

from model import STRONG, action, drive, elapse, require
from spec.connectors.nixl_push import writer
from spec.connectors.nixl_push.actions.common import is_up
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.phases import is_registration_sent
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.settings import (
    SHORT_DECODE_QUEUE,
    SLOW_WORLD,
    TIMELY_REGISTRATION,
    WATCHDOG,
    WRITES_BEAT_THE_LEASE,
)
from spec.connectors.nixl_push.state import TICK_SECONDS, Handshake, Notifs, Queued, State, Transfer
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS
from spec.vllm import engine_core


@action(fairness=STRONG)
def time_passes(s: State) -> None:
    """Loops and writers turn in milliseconds: only a forward pass keeps an engine from its news."""
    require(is_up(s) and not writer.has_work(s))
    require(not (engine_core.has_news(s, P) or engine_core.has_news(s, D)))
    is_writing = any(push.transfer is Transfer.PROC for push in s.pushes)
    require(SLOW_WORLD or not (_is_held_up(s) or is_writing))
    drive("wait", lease_sixths=1)
    elapse(TICK_SECONDS)
    if _is_held_up(s):
        s.history.record_stall()
    for r, hold in enumerate(s.holds):
        if hold.lease == 1:
            require(_may_run_out(s, r))
        if hold.lease:
            hold.lease -= 1
    for load in s.loads:
        if WATCHDOG != "logs" and load.deadline:
            load.deadline -= 1
    s.ignored_heartbeat = [False for _ in REQUESTS]
    s.heartbeat_is_due = True
    s.p_worker.is_woken = s.d_worker.is_woken = False
    s.prefill.polls = s.decode.polls = False  # _POLL_ACTIVE_WINDOW_S is less than a tick.


def _may_run_out(s: State, r: int) -> bool:
    if s.pushes[r].transfer is Transfer.PROC:
        return not WRITES_BEAT_THE_LEASE
    if s.loads[r].do_remote_prefill and s.ignored_heartbeat[r]:
        return not SHORT_DECODE_QUEUE
    is_awaited = (
        s.routes[r].stage is Stage.HAS_PARAMS
        or s.loads[r].do_remote_prefill
        or s.loads[r].registration is not None
        or is_registration_sent(s, r)
        or s.pushes[r].queued is Queued.BEHIND_HANDSHAKE
    )
    return not (is_awaited and TIMELY_REGISTRATION)


def _is_held_up(s: State) -> bool:
    """By the outside world. A slow write does not count: nothing bounds how long a load takes."""
    return (
        any(route.stage is Stage.HAS_PARAMS for route in s.routes)
        or Handshake.PENDING in (s.p_worker.handshake, s.d_worker.handshake)
        or any(notifs != Notifs() for notifs in s.in_flight)
        or s.prefill.in_forward_pass
        or s.decode.in_forward_pass
    )
