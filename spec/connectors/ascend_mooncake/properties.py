"""The four properties that the frame lacks, and the situations that a check must reach."""

from model import LeadsTo, invariant, liveness, sometimes, terminal
from spec.connectors.ascend_mooncake.actions import is_sending_done, time_passes
from spec.connectors.ascend_mooncake.decode import D
from spec.connectors.ascend_mooncake.prefill import P
from spec.connectors.ascend_mooncake.state import Hold, Pull, State
from spec.frame import progress
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS
from spec.vllm import scheduler
from spec.vllm.engine import Role, Status


@invariant
def CleanAtRest(s: State) -> bool:
    """A hold, and an id in finished_requests, are exempt: later steps drain them."""
    if s.history.crashed or not _is_at_rest(s):
        return True
    is_clean = not s.decode.keeps_stale_report and all(
        h == Hold() or h.finished or h.ticks_left is not None for h in s.holds
    )
    return is_clean and all(pull == Pull(finished=pull.finished) for pull in s.pulls)


@liveness(role=(P, D), r=REQUESTS)
def BlocksFreed(s: State, role: Role, r: int) -> LeadsTo:
    return progress.blocks_freed(s, role.engine(s).requests[r])


@liveness(role=(P, D), r=REQUESTS, unfair=[time_passes])
def FreedWithoutTimeout(s: State, role: Role, r: int) -> LeadsTo:
    return progress.freed_without_timeout(s, role.engine(s).requests[r])


@liveness(role=(P, D), r=REQUESTS)
def RequestEnds(s: State, role: Role, r: int) -> LeadsTo:
    return progress.request_ends(s, role.engine(s).requests[r])


def _is_at_rest(s: State) -> bool:
    return (
        s.receiver.jobs[0] is None
        and not any(route.stage is Stage.HAS_PARAMS for route in s.routes)
        and not any(e.in_forward_pass or scheduler.has_requests(e) for e in (s.prefill, s.decode))
    )


@terminal
def EngineIsDead(s: State) -> bool:
    return s.history.crashed


@sometimes
def DecodesFromLoadedKV(s: State) -> bool:
    is_running = any(request.status is Status.RUNNING for request in s.decode.requests)
    return is_running and s.decode.in_forward_pass and not s.history.fault


@sometimes
def ReadWaitsForDone(s: State) -> bool:
    """The one thread serves the next read only after P's ACK."""
    return s.receiver.is_sending_done and any(pull.local_block is not None for pull in s.pulls)


@sometimes
def DoneBeforeHold(s: State) -> bool:
    return any(
        s.holds[r].need_send and s.routes[r].remote_block is None and not is_sending_done(s, r)
        for r in REQUESTS
    )


# The windows of findings. The rig's adapter tells the same ones from outside events.


@sometimes
def DoneAfterForceFree(s: State) -> bool:
    return any(
        is_sending_done(s, r) and s.prefill.requests[r].status is Status.UNKNOWN for r in REQUESTS
    )


@sometimes
def ReadAfterForceFree(s: State) -> bool:
    return s.seen.read_after_force_free


@sometimes
def ReadEnds(s: State) -> bool:
    return s.receiver.is_sending_done


@sometimes
def ReadFails(s: State) -> bool:
    return s.seen.failed_read


@sometimes
def ReadOutrunsStep(s: State) -> bool:
    return s.seen.read_outran_step


@sometimes
def AbortWhilePrefilling(s: State) -> bool:
    return any(
        s.routes[r].stage is Stage.DROPPED and s.holds[r].to_process
        for r in REQUESTS
        if s.routes[r].remote_block is None
    )


@sometimes
def AnswerDropped(s: State) -> bool:
    return any(
        s.routes[r].stage is Stage.DROPPED and s.prefill.requests[r].awaits_sending
        for r in REQUESTS
    )


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(_is_gone_before_read(s, r) and s.pulls[r].local_block is None for r in REQUESTS)


@sometimes
def AbortWhileLoading(s: State) -> bool:
    return any(_is_gone_before_read(s, r) and s.pulls[r].local_block is not None for r in REQUESTS)


@sometimes
def AbortAfterLoad(s: State) -> bool:
    return s.decode.keeps_stale_report


def _is_gone_before_read(s: State, r: int) -> bool:
    route = s.routes[r]
    is_unread = route.stage is Stage.AT_DECODE and route.remote_block is not None
    return is_unread and not s.decode.requests[r].is_live
