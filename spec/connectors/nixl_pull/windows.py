"""The windows of findings. The rig recognises the same ones from outside events.

An assumption excludes only the step by which the outside world enters its finding's window.
"""

from model import sometimes
from spec.connectors.nixl_pull import decode
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import CHECKS_LEASE, D_RANKS, HEARTBEATS, P_RANKS
from spec.connectors.nixl_pull.state import HANDLES, MOVING, Recv, State, Transfer, handles_of
from spec.connectors.nixl_pull.world import NOTIFS_GET_LOST, REUSES_ID
from spec.frame import router
from spec.frame.children import CHILDREN, source_of
from spec.frame.router import Stage
from spec.frame.sizes import IDS, REQUESTS, RETRIES
from spec.vllm import engine_core
from spec.vllm.engine import Status


def will_read(s: State, r: int, handle: int) -> bool:
    """Whether a live request on D still needs P's block for this handle."""
    pull = s.pulls[r]
    is_unposted = pull.do_remote_prefill or Recv.READ in (pull.ready, *pull.need_recv)
    return s.decode.requests[r].is_live and (is_unposted or pull.transfers[handle] in MOVING)


def _is_trusted_in_vain(s: State, r: int) -> bool:
    """Whether the lease has run out on P, and not by D's count."""
    return s.holds[r].has_lease_of(0) and s.remote_leases[r].deadline > 0


@sometimes
def AbortWhilePrefilling(s: State) -> bool:
    return any(
        s.routes[r].stage is Stage.DROPPED
        and s.holds[r].is_tracked
        and s.prefill.requests[r].status is not Status.FINISHED
        for r in REQUESTS
    )


@sometimes
def AbortInLastForwardPass(s: State) -> bool:
    return any(s.prefill.aborts_queue[r] and engine_core.is_in_last_pass(s, P, r) for r in REQUESTS)


@sometimes
def AbortBeforeAllocation(s: State) -> bool:
    """It holds only until P's next step, after which the request has left no trace."""
    is_recent = s.prefill.finished_req_ids or s.history.crashed
    return any(
        s.routes[r].stage is Stage.DROPPED
        and s.prefill.requests[r].block is None
        and (is_recent or s.prefill.aborts_queue[r])
        for r in REQUESTS
        if not s.holds[r].is_tracked
    )


@sometimes
def AbortCrossesAnswer(s: State) -> bool:
    return any(route.aborted_after_answer for route in s.routes)


sometimes(router.AnswerDropped)
sometimes(decode.AbortInDecodeQueue)
sometimes(decode.AbortBeforeHandshake)


@sometimes
def AbortWhileLoading(s: State) -> bool:
    """From the load's scheduling to its report."""
    return any(
        (s.decode.aborts_queue[r] and request.awaits_recving)
        or (s.pulls[r].local_block is not None and not request.is_live)
        for r, request in enumerate(s.decode.requests)
    )


@sometimes
def AbortAfterLoad(s: State) -> bool:
    return s.decode.keeps_stale_report or any(
        s.decode.aborts_queue[r] and s.decode.requests[r].finished_recving for r in IDS
    )


@sometimes
def SecondReader(s: State) -> bool:
    """One reader's release has reached P, and another has yet to read."""
    if not (RETRIES and s.routes[0].retried):
        return False
    is_trusted = s.remote_leases[0].deadline > 0 or not CHECKS_LEASE
    return is_trusted and any(
        will_read(s, r, handle)
        and (s.unread[0].releases[handle] or not s.holds[0].ranks[handle % P_RANKS].is_tracked)
        for r in IDS
        if source_of(r) == 0
        for handle in HANDLES
    )


@sometimes
def PromptsShareAHandOff(s: State) -> bool:
    return CHILDREN == "prompts" and s.routes[0].stage is Stage.AT_DECODE


@sometimes
def SamplesShareAHandOff(s: State) -> bool:
    return CHILDREN == "samples" and s.routes[0].stage is Stage.AT_DECODE


@sometimes
def HeartbeatWaitsOnLongStep(s: State) -> bool:
    return s.prefill.in_forward_pass and any(
        _is_trusted_in_vain(s, r) and s.unread[r].heartbeat for r in REQUESTS
    )


@sometimes
def HeartbeatIsLate(s: State) -> bool:
    """The lease has run out with a heartbeat in the network, or lost there."""
    return any(
        _is_trusted_in_vain(s, r)
        and (s.in_flight[r].heartbeat or (NOTIFS_GET_LOST and s.remote_leases[r].lost_heartbeat))
        for r in REQUESTS
    )


@sometimes
def LeaseEndsUnread(s: State) -> bool:
    """Where there are heartbeats, it takes a fault or a stall: they must outlast any other wait."""
    return any(
        s.holds[source_of(r)].has_lease_of(0)
        and (s.history.excused[r] or not HEARTBEATS)
        and (
            s.routes[source_of(r)].stage is Stage.HAS_PARAMS
            or any(will_read(s, r, handle) for handle in HANDLES)
        )
        for r in IDS
    )


@sometimes
def ReadFails(s: State) -> bool:
    return any(Transfer.ERR in pull.transfers for pull in s.pulls)


@sometimes
def HandleFailsBesideAnother(s: State) -> bool:
    """Both are one worker's."""
    return any(
        pull.transfers[one] in MOVING
        and (pull.transfers[other] is Transfer.ERR or pull.failures > 0)
        for pull in s.pulls
        for one in HANDLES
        for other in handles_of(one % D_RANKS, D_RANKS)
    )


@sometimes
def IdReusedWhilePinned(s: State) -> bool:
    first, second = s.routes[0].stage, s.routes[-1].stage
    return REUSES_ID and first is Stage.HAS_PARAMS and second is Stage.AT_PREFILL


@sometimes
def IdRejectedTwice(s: State) -> bool:
    return sum(pull.was_rejected for pull in s.pulls) > 1
