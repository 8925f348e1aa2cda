"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.nixl_push.state import LEASE, State, Transfer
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
