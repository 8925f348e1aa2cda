"""NIXL pull's handlers for the frame."""

from model import require
from spec.connectors.nixl_pull import network, windows
from spec.connectors.nixl_pull.decode import D, p_is_gone
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import (
    ABORT_RELEASES_HANDLE,
    NAMES_REMOTE_REQUEST,
    PARAMS_SERVE_ONCE,
    PREFIX_HIT,
    TRACKS_IDS,
)
from spec.connectors.nixl_pull.state import Handshake, Notifs, Peers, Recv, State
from spec.connectors.nixl_pull.world import (
    NOTIFS_GET_LOST,
    OTHER_TRAFFIC,
    PROMPT_PREFILL_STEPS,
    READS_BEAT_THE_LEASE,
    SLOW_WORLD,
    TIMELY_HEARTBEATS,
)
from spec.frame import children, router
from spec.frame.protocol import Protocol, View, doubled
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS, RETRIES, RETRY, prompt_of
from spec.vllm.engine import Role
from spec.vllm.switches import ABORT_HOLDS_LOAD


class NixlPull(Protocol):
    roles = (P, D)

    def peers_are_idle(self, s: State) -> bool:
        return not router.owes_rejection(s) and all(pull.local_block is None for pull in s.pulls)

    def is_clean(self, s: State) -> bool:
        return s.is_clean

    def admits_other_traffic(self, s: State, role: Role) -> bool:
        return OTHER_TRAFFIC == "any" or not role.engine(s).finished_req_ids

    def clear_dead_state(self, s: State) -> None:
        # It may copy r's own KV into the block that r has since been given.
        has_stray_read = (ABORT_RELEASES_HANDLE or not ABORT_HOLDS_LOAD) and any(
            pull.local_block is not None for pull in s.pulls
        )
        for r, route in enumerate(s.routes):
            is_wanted = any(
                pull.do_remote_prefill
                or Recv.READ in pull.need_recv
                or pull.local_block is not None
                for reader, pull in enumerate(s.pulls)
                if children.source_of(reader) == r
            )
            is_over = route.stage in (Stage.DROPPED, Stage.LOST) or (
                route.stage is Stage.AT_DECODE and not may_retry(s, r) and not is_wanted
            )
            if PARAMS_SERVE_ONCE and not may_retry(s, r):
                s.remote_leases[r].served = 0
            if is_over:
                route.remote_block, s.remote_leases[r].deadline = None, 0
                for block in s.prefill.pool.blocks:
                    if block.kv == r and not s.prefill.requests[r].is_live and not has_stray_read:
                        block.kv = None
            if is_over and not (self.is_owed(s, r) or s.prefill.knows(r) or s.decode.knows(r)):
                s.history.stalled_ticks[r] = 0
            if NOTIFS_GET_LOST:
                lease = s.remote_leases[r]
                lease.lost_heartbeat &= any(
                    rank.lease is not None and rank.lease < lease.deadline
                    for rank in s.holds[r].ranks
                )
            if TRACKS_IDS and not s.holds[r].is_tracked:
                s.unread[r] = Notifs()
                route.aborted_after_answer &= not is_over
        s.decode.pool.overwrite_free_blocks()

    def is_owed(self, s: State, r: int) -> bool:
        return children.owes(s, r)

    def is_held_up(self, s: State, r: int) -> bool:
        """A slow read does not count: nothing bounds how long a load takes."""
        return (s.handshake is Handshake.PENDING and router.needs_handshake(s, r)) or any(
            s.in_flight[each] != Notifs() for each in children.family_of(prompt_of(r))
        )

    def lets_time_pass(self, s: State, is_stall: bool) -> bool:
        return SLOW_WORLD or not (is_stall or any(pull.is_reading for pull in s.pulls))

    def tick(self, s: State) -> None:
        is_ending = any(hold.has_lease_of(1) for hold in s.holds)
        for r in REQUESTS:
            s.age_leases(r)
        if is_ending:
            require(not (TIMELY_HEARTBEATS and windows.HeartbeatIsLate(s)))
            require(not (PROMPT_PREFILL_STEPS and windows.HeartbeatWaitsOnLongStep(s)))
            require(not (READS_BEAT_THE_LEASE and windows.LeaseEndsUnread(s)))
        s.heartbeat_is_due = True

    def view(self, s: State) -> View:
        return network.view(s) | super().view(s)

    def engine_view(self, s: State, role: Role) -> View:
        if p_is_gone(s) if role is P else s.peers is Peers.D_IS_GONE:
            return {}
        seen = super().engine_view(s, role)
        if role is P:
            # P caches nothing, so a block of the model is two there: the prefix and the rest.
            return doubled(seen) if PREFIX_HIT == "partial" else seen
        return seen if PREFIX_HIT == "none" else _with_prefix(seen)


PROTOCOL = NixlPull()


def may_retry(s: State, r: int) -> bool:
    return (
        bool(RETRIES) and NAMES_REMOTE_REQUEST and r == prompt_of(RETRY) and not s.routes[r].retried
    )


def _with_prefix(seen: View) -> View:
    """D's cached prefix is one more block, which all share. It is free while none uses it."""
    users = [key for key, value in seen.items() if key.endswith(".blocks") and value]
    free, owners = seen["decode.free_blocks"], seen["decode.owners"]
    assert isinstance(free, int) and isinstance(owners, list)
    prefix = " ".join(each for each in owners if "[0]" in each) or "free"
    seen["decode.owners"] = sorted([prefix, *(each.replace("[0]", "[1]") for each in owners)])
    return seen | dict.fromkeys(users, 2) | {"decode.free_blocks": free + (not users)}
