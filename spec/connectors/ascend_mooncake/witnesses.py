"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.ascend_mooncake.settings import REPORTS_BEFORE_DONE
from spec.connectors.ascend_mooncake.state import State
from spec.frame import pair, router
from spec.frame.router import Stage
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Status

sometimes(pair.DecodesFromLoadedKV)


@sometimes
def ReadWaitsForDone(s: State) -> bool:
    """The one thread serves the next read only after P's ACK."""
    return s.receiver.is_sending_done and any(pull.local_block is not None for pull in s.pulls)


@sometimes
def DoneBeforeHold(s: State) -> bool:
    return any(
        s.holds[r].need_send
        and s.routes[r].remote_block is None
        and not s.receiver.is_sending_done_for(r)
        for r in REQUESTS
    )


# The windows of findings. The rig recognises the same ones from outside events.


@sometimes
def DoneAfterForceFree(s: State) -> bool:
    return any(
        s.receiver.is_sending_done_for(r)
        and (s.prefill.requests[r].status is Status.UNKNOWN or s.prefill.output[r].finished_sending)
        for r in REQUESTS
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


sometimes(router.AnswerDropped)


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(_is_gone_before_read(s, r) and s.pulls[r].local_block is None for r in REQUESTS)


@sometimes
def AbortWhileLoading(s: State) -> bool:
    """From the allocation until the scheduler has the load's report."""
    return any(
        (request.awaits_recving and s.decode.aborts_queue[r])
        or (not request.is_live and _is_unreported(s, r))
        for r, request in enumerate(s.decode.requests)
    )


@sometimes
def AbortAfterLoad(s: State) -> bool:
    return s.decode.keeps_stale_report


def _is_unreported(s: State, r: int) -> bool:
    pull = s.pulls[r]
    awaits_ack = not (REPORTS_BEFORE_DONE or pull.is_empty) and s.receiver.is_sending_done_for(r)
    return pull.local_block is not None or pull.finished or awaits_ack


def _is_gone_before_read(s: State, r: int) -> bool:
    route = s.routes[r]
    is_unread = route.stage is Stage.AT_DECODE and route.remote_block is not None
    return is_unread and not s.decode.requests[r].is_live
