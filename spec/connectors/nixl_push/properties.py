"""The four properties that the frame lacks, and the situations that a check must reach."""

from model import LeadsTo, invariant, liveness, sometimes, terminal
from spec.connectors.nixl_push import writer
from spec.connectors.nixl_push.actions.clock import time_passes
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.phases import is_registration_sent
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.settings import IS_CONCURRENT, REFUSES
from spec.connectors.nixl_push.state import LEASE, Hold, Load, Queued, State, Transfer
from spec.frame import progress
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS
from spec.vllm import scheduler
from spec.vllm.engine import Role, Status


@invariant
def CleanAtRest(s: State) -> bool:
    """Notifications and ended writes are exempt: later traffic prunes them."""
    is_busy = writer.has_work(s) or any(
        engine.in_forward_pass or scheduler.has_requests(engine) for engine in (s.prefill, s.decode)
    )
    if s.history.crashed or is_busy or (REFUSES and writer.has_word_to_send(s)):
        return True
    return all(
        s.holds[r] == Hold() and s.loads[r] == Load() and s.pushes[r].queued is not Queued.UNMATCHED
        for r in REQUESTS
    )


@liveness(role=(P, D), r=REQUESTS)
def BlocksFreed(s: State, role: Role, r: int) -> LeadsTo:
    return progress.blocks_freed(s, role.engine(s).requests[r])


@liveness(role=(P, D), r=REQUESTS, unfair=[time_passes])
def FreedWithoutTimeout(s: State, role: Role, r: int) -> LeadsTo:
    return progress.freed_without_timeout(s, role.engine(s).requests[r])


@liveness(role=(P, D), r=REQUESTS)
def RequestEnds(s: State, role: Role, r: int) -> LeadsTo:
    return progress.request_ends(s, role.engine(s).requests[r])


@terminal
def EngineIsDead(s: State) -> bool:
    return s.history.crashed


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


# The windows of findings. The adapter tells the same ones from outside events.


@sometimes
def AbortOnBothEngines(s: State) -> bool:
    return any(
        s.decode.requests[r].status is Status.FINISHED
        and (s.holds[r].not_processed or s.prefill.aborts_queue[r])
        and s.prefill.requests[r].status is not Status.FINISHED
        for r in REQUESTS
    )


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(load.need_recv for load in s.loads)  # Any other is gone within its step.


@sometimes
def AnswerDropped(s: State) -> bool:
    return any(
        s.routes[r].stage is Stage.DROPPED and s.prefill.requests[r].awaits_sending
        for r in REQUESTS
    )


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
