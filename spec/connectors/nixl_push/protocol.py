"""NIXL push's handlers for the frame."""

from model import require
from spec.connectors.nixl_push import windows, writer
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.settings import (
    REFUSES,
    SHORT_DECODE_QUEUE,
    SLOW_WORLD,
    TIMELY_REGISTRATION,
    WATCHDOG,
    WRITES_BEAT_THE_LEASE,
)
from spec.connectors.nixl_push.state import Handshake, Hold, Load, Notifs, Queued, State
from spec.frame import children, router
from spec.frame.protocol import Protocol, View
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.engine import Role


class NixlPush(Protocol):
    roles = (P, D)

    def peers_are_idle(self, s: State) -> bool:
        has_message = REFUSES and writer.has_message_behind_handshake(s)
        return not (writer.has_work(s) or has_message or router.owes_rejection(s))

    def is_clean(self, s: State) -> bool:
        """Notifications and ended writes are exempt: later traffic prunes them."""
        return all(
            s.holds[r] == Hold()
            and s.loads[r] == Load()
            and s.pushes[r].queued is not Queued.UNMATCHED
            for r in REQUESTS
        )

    def admits_other_traffic(self, s: State, role: Role) -> bool:
        return not (role.engine(s).finished_req_ids or writer.has_work(s))

    def clear_dead_state(self, s: State) -> None:
        s.decode.pool.overwrite_free_blocks()
        if all(push.source is None for push in s.pushes):
            s.prefill.pool.overwrite_free_blocks()

    def is_owed(self, s: State, r: int) -> bool:
        return children.owes(s, r)

    def is_held_up(self, s: State, r: int) -> bool:
        """A slow write does not count: nothing bounds how long a load takes."""
        is_handshaking = Handshake.PENDING in (s.p_worker.handshake, s.d_worker.handshake)
        return (is_handshaking and router.needs_handshake(s, r)) or any(
            s.in_flight[each] != Notifs() for each in children.family_of(r)
        )

    def lets_time_pass(self, s: State, is_stall: bool) -> bool:
        """A writer turns in milliseconds, like a busy loop."""
        is_writing = any(push.is_writing for push in s.pushes)
        return not writer.has_work(s) and (SLOW_WORLD or not (is_stall or is_writing))

    def tick(self, s: State) -> None:
        is_ending = any(hold.lease == 1 for hold in s.holds)
        for hold in s.holds:
            if hold.lease:
                hold.lease -= 1
        if is_ending:
            require(not (TIMELY_REGISTRATION and windows.LeaseEndsUnwritten(s)))
            require(not (SHORT_DECODE_QUEUE and windows.LeaseEndsInDecodeQueue(s)))
            require(not (WRITES_BEAT_THE_LEASE and windows.LeaseEndsUnderAWrite(s)))
        for load in s.loads:
            if WATCHDOG != "logs" and load.deadline:
                load.deadline -= 1
        s.heartbeat_is_due = True
        s.p_worker.is_woken = s.d_worker.is_woken = False

    def view(self, s: State) -> View:
        readers = [push.reader for push in s.pushes if push.is_writing]
        handshakes = s.p_worker.handshake, s.d_worker.handshake
        network: View = {
            "network.handshaking": Handshake.PENDING in handshakes,
            "network.writes": sorted(NAMES[r] for r in readers if r is not None),
        }
        return network | super().view(s)


PROTOCOL = NixlPush()
