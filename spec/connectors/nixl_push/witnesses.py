"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.nixl_push.phases import is_registration_sent
from spec.connectors.nixl_push.settings import IS_CONCURRENT, LACKS_TRANSFER_ID, PARALLEL_SAMPLING
from spec.connectors.nixl_push.state import LEASE, Queued, State, Transfer
from spec.frame import router
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Status


@sometimes
def DecodesFromPushedKV(s: State) -> bool:
    return not s.history.fault and any(each.status is Status.RUNNING for each in s.decode.requests)


@sometimes
def RegistrationComesFirst(s: State) -> bool:
    return any(
        s.holds[r].registration is not None and s.prefill.requests[r].is_live for r in REQUESTS
    )


@sometimes
def HeartbeatsKeepAQueuedRequest(s: State) -> bool:
    return any(
        s.decode.requests[r].status is Status.WAITING
        and s.forwarded[r].heartbeat
        and s.holds[r].lease == LEASE // 2
        and not s.history.fault
        for r in REQUESTS
    )


@sometimes
def AbortWhileWriting(s: State) -> bool:
    return any(
        s.decode.requests[r].status is Status.FINISHED and s.pushes[r].transfer is Transfer.PROC
        for r in REQUESTS
    )


@sometimes
def RegistrationFails(s: State) -> bool:
    return any(load.has_failed for load in s.loads)


# The windows of findings. The rig recognises the same ones from outside events.


@sometimes
def AbortOnBothEngines(s: State) -> bool:
    return any(
        s.decode.requests[r].status is Status.FINISHED
        and (s.holds[r].changes[-1].not_processed or s.prefill.aborts_queue[r])
        and s.prefill.requests[r].status is not Status.FINISHED
        for r in REQUESTS
    )


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(load.orders[-1].need_recv for load in s.loads)  # A step takes any other at once.


sometimes(router.AnswerDropped)


@sometimes
def WriteEnds(s: State) -> bool:
    return any(push.transfer is Transfer.DONE for push in s.pushes)


@sometimes
def WriteFails(s: State) -> bool:
    return any(push.transfer is Transfer.ERR for push in s.pushes)


@sometimes
def WriteIsNeverPosted(s: State) -> bool:
    """P has paired a request that it still holds, and has nothing left to write it with."""
    return any(
        s.holds[r].lease is not None
        and s.pushes[r].source is None
        and s.decode.requests[r].awaits_recving
        and not any(each[r].completion for each in (s.in_flight, s.unread, s.forwarded))
        and not s.decode.output[r].finished_recving
        and s.history.fault
        for r in REQUESTS
    )


@sometimes
def LeaseEndsUnwritten(s: State) -> bool:
    return any(
        s.holds[r].lease == 0
        and s.pushes[r].queued is not Queued.NOWHERE
        and (s.routes[r].stage is Stage.HAS_PARAMS or s.decode.requests[r].is_live)
        for r in REQUESTS
    ) or any(s.holds[r].lease == 0 and is_registration_sent(s, r) for r in REQUESTS)


@sometimes
def LeaseEndsInDecodeQueue(s: State) -> bool:
    return IS_CONCURRENT and any(
        s.holds[r].lease == 0 and s.decode.requests[r].status is Status.WAITING for r in REQUESTS
    )


@sometimes
def LeaseEndsUnderAWrite(s: State) -> bool:
    return any(s.holds[r].lease == 0 and s.pushes[r].transfer is Transfer.PROC for r in REQUESTS)


@sometimes
def OrdersCross(s: State) -> bool:
    first, last = s.routes[0].stage, s.routes[-1].stage
    return IS_CONCURRENT and first is Stage.HAS_PARAMS and last is Stage.AT_DECODE


@sometimes
def ChildrenReachDecodeFirst(s: State) -> bool:
    return PARALLEL_SAMPLING and s.decode.requests[0].is_live and s.prefill.requests[0].is_live


@sometimes
def NoTransferId(s: State) -> bool:
    return LACKS_TRANSFER_ID and any(route.stage is Stage.AT_DECODE for route in s.routes)
