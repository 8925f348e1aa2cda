"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.nixl_pull.decode import D
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.state import Handshake, Recv, State, Transfer
from spec.connectors.nixl_pull.world import REUSES_ID
from spec.frame import pair, router
from spec.frame.router import Stage
from spec.frame.sizes import IDS, REQUESTS
from spec.vllm import engine_core, scheduler
from spec.vllm.engine import Status

sometimes(pair.DecodesFromLoadedKV)


@sometimes
def WaitsForPrefillBlock(s: State) -> bool:
    is_pinned = any(request.awaits_sending for request in s.prefill.requests)
    return is_pinned and s.prefill.waiting[0] is not None and not s.prefill.pool.has_free_block


@sometimes
def HeartbeatsKeepAQueuedRequest(s: State) -> bool:
    return any(
        s.decode.requests[r].status is Status.WAITING
        and s.in_flight[r].heartbeat
        and s.holds[r].has_lease_of(3)
        and not s.history.fault
        for r in REQUESTS
    )


@sometimes
def LeaseRunsOut(s: State) -> bool:
    return any(hold.has_lease_of(0) for hold in s.holds)


@sometimes
def RecomputesFailedLoad(s: State) -> bool:
    return any(request.failed_recving for request in s.decode.requests)


@sometimes
def AbortWhileLoading(s: State) -> bool:
    return any(
        not s.decode.requests[r].is_live and s.pulls[r].is_reading and not s.history.fault
        for r in IDS
    )


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(
        s.pulls[r].need_recv[-1] is Recv.RELEASE and not s.decode.requests[r].is_live for r in IDS
    )


@sometimes
def PreemptedOnD(s: State) -> bool:
    return any(
        request.status is Status.WAITING and request.num_output_tokens > 0
        for request in s.decode.requests
    )


@sometimes
def TwoPassesInFlight(s: State) -> bool:
    queues = [role.engine(s).batch_queue for role in (P, D) if role.is_async]
    return any(all(batch.has_tokens for batch in queue) for queue in queues)


@sometimes
def ReleaseBeatsTheLease(s: State) -> bool:
    """P's worker lags so far that the request is read before its lease arrives."""
    return any(
        any(s.unread[r].releases) and any(each.need_send for each in s.holds[r].changes)
        for r in REQUESTS
    )


@sometimes
def FreeIsDeferred(s: State) -> bool:
    return any(any(batch.deferred_frees) for batch in s.decode.batch_queue)


@sometimes
def LoadIsDeferred(s: State) -> bool:
    return any(scheduler.is_deferred(s.decode, r) for r in IDS)


@sometimes
def RanksReportInDifferentPolls(s: State) -> bool:
    return any(hold.reports > 0 for hold in s.holds) and any(pull.reports > 0 for pull in s.pulls)


@sometimes
def LeaseEndsUnderAHalfRead(s: State) -> bool:
    return any(
        Transfer.HALF in s.pulls[r].transfers
        and s.holds[r].has_lease_of(0)
        and s.decode.requests[r].is_live
        for r in REQUESTS
    )


# The windows of findings. The rig recognises the same ones from outside events.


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
    return is_recent and any(
        s.routes[r].stage is Stage.DROPPED and s.prefill.requests[r].block is None
        for r in REQUESTS
        if not s.holds[r].is_tracked
    )


@sometimes
def AbortCrossesAnswer(s: State) -> bool:
    return any(route.aborted_after_answer for route in s.routes)


sometimes(router.AnswerDropped)


@sometimes
def AbortBeforeHandshake(s: State) -> bool:
    return AbortInDecodeQueue(s) and s.handshake is not Handshake.DONE


@sometimes
def SecondReader(s: State) -> bool:
    return any(route.retried for route in s.routes)


@sometimes
def HeartbeatWaitsOnLongStep(s: State) -> bool:
    is_long = s.prefill.in_forward_pass and not s.prefill.polls
    return is_long and any(notifs.heartbeat for notifs in s.unread)


@sometimes
def HeartbeatIsLate(s: State) -> bool:
    return s.heartbeat_is_due and any(
        s.in_flight[r].heartbeat and s.holds[r].has_lease_of(0) for r in REQUESTS
    )


@sometimes
def LeaseEndsUnread(s: State) -> bool:
    return any(
        s.holds[r].has_lease_of(0)
        and (s.routes[r].stage is Stage.HAS_PARAMS or s.decode.requests[r].is_live)
        for r in REQUESTS
    )


@sometimes
def HandleFailsBesideAnother(s: State) -> bool:
    return any(pull.is_reading and Transfer.ERR in pull.transfers for pull in s.pulls)


@sometimes
def IdReusedWhilePinned(s: State) -> bool:
    first, second = s.routes[0].stage, s.routes[-1].stage
    return REUSES_ID and first is Stage.HAS_PARAMS and second is Stage.AT_PREFILL


@sometimes
def AbortAfterLoad(s: State) -> bool:
    return s.decode.keeps_stale_report


@sometimes
def IdRejectedTwice(s: State) -> bool:
    return sum(pull.was_rejected for pull in s.pulls) > 1
