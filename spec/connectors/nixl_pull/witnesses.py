"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.nixl_pull.decode import D
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.state import State, Transfer
from spec.frame import pair
from spec.frame.sizes import IDS, REQUESTS
from spec.vllm import scheduler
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
def AbortUnderARead(s: State) -> bool:
    return any(
        not s.decode.requests[r].is_live and s.pulls[r].is_reading and not s.history.fault
        for r in IDS
    )


@sometimes
def RejectionReleasesUnderARead(s: State) -> bool:
    return any(
        any(s.unread[r].releases) and s.pulls[r].is_reading for r in range(len(s.rejections))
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
