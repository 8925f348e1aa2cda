"""Time."""

from model import STRONG, action, drive, elapse, require
from spec.connectors.nixl_pull.actions.common import is_up
from spec.connectors.nixl_pull.actions.engines import lets_time_pass
from spec.connectors.nixl_pull.decode import D
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import (
    PARAMS_SERVE_ONCE,
    PROMPT_PREFILL_STEPS,
    READS_BEAT_THE_LEASE,
    SLOW_WORLD,
    TIMELY_HEARTBEATS,
)
from spec.connectors.nixl_pull.state import TICK_SECONDS, Handshake, Notifs, Recv, State
from spec.frame.router import Stage
from spec.frame.sizes import prompt_of


@action(fairness=STRONG)
def time_passes(s: State) -> None:
    require(is_up(s) and lets_time_pass(s, P) and lets_time_pass(s, D))
    require(SLOW_WORLD or not (_is_held_up(s) or any(pull.is_reading for pull in s.pulls)))
    drive("wait", lease_sixths=1)
    elapse(TICK_SECONDS)
    if _is_held_up(s):
        s.history.record_stall()
    for r, hold in enumerate(s.holds):
        if hold.has_lease_of(1):
            require(not (TIMELY_HEARTBEATS and s.in_flight[r].heartbeat))
            require(not (PROMPT_PREFILL_STEPS and s.unread[r].heartbeat))
            require(not (READS_BEAT_THE_LEASE and _will_be_read(s, r)))
        for tracking in hold.ranks:
            if tracking.lease:
                tracking.lease -= 1
        s.remote_leases[r].deadline = max(s.remote_leases[r].deadline - 1, 0)
        if PARAMS_SERVE_ONCE:
            s.remote_leases[r].served = max(s.remote_leases[r].served - 1, 0)
    s.heartbeat_is_due = True
    s.prefill.polls = s.decode.polls = False  # _POLL_ACTIVE_WINDOW_S is less than a tick.


def _will_be_read(s: State, r: int) -> bool:
    return s.routes[r].stage is Stage.HAS_PARAMS or any(
        pull.do_remote_prefill or Recv.READ in (pull.ready, *pull.need_recv) or pull.is_reading
        for reader, pull in enumerate(s.pulls)
        if prompt_of(reader) == r and s.decode.requests[reader].is_live
    )


def _is_held_up(s: State) -> bool:
    """By the outside world. A slow read does not count: nothing bounds how long a load takes."""
    return (
        any(route.stage is Stage.HAS_PARAMS for route in s.routes)
        or s.handshake is Handshake.PENDING
        or any(notifs != Notifs() for notifs in s.in_flight)
        or s.prefill.in_forward_pass
        or s.decode.in_forward_pass
    )
