"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.mooncake import decode, layerwise, sender
from spec.connectors.mooncake.settings import LAYERWISE, PULLS, SENDER_TASKS, request_of
from spec.connectors.mooncake.state import Stage, State
from spec.frame import pair
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Engine, Status

sometimes(pair.DecodesFromLoadedKV)


@sometimes
def PullBeforePrefill(s: State) -> bool:
    return any(s.pulls[r].stage is Stage.WAITING and s.routes[r].owes_prefill for r in REQUESTS)


@sometimes
def SharedWrite(s: State) -> bool:
    return sum(sender.is_in(s, r, 0, Stage.WRITING) for r in REQUESTS) > 1


@sometimes
def WriteOutlastsHold(s: State) -> bool:
    return any(
        s.pulls[r].stage is Stage.WRITING and s.sends[s.transfer_of(r)].ticks_left == 0
        for r in REQUESTS
    )


@sometimes
def WriteDuringPrefill(s: State) -> bool:
    return any(
        s.pulls[r].stage is Stage.WRITING and s.prefill.requests[r].is_live for r in REQUESTS
    )


@sometimes
def AckOutlivesTransfer(s: State) -> bool:
    return any(s.pulls[r].ack is not None and not s.sends[r].has_entry for r in REQUESTS)


# The windows of findings. The rig recognises the same ones from outside events.


@sometimes
def PullRefused(s: State) -> bool:
    return s.seen.refusal


@sometimes
def PullAfterExpiry(s: State) -> bool:
    return s.seen.pull_after_expiry


@sometimes
def WriteAfterGivingUp(s: State) -> bool:
    return s.seen.write_after_giving_up


@sometimes
def PrefillLost(s: State) -> bool:
    return any(route.is_lost for route in s.routes)


@sometimes
def PrefillCancelled(s: State) -> bool:
    return not LAYERWISE and any(route.is_cancelled for route in s.routes)


@sometimes
def PrefillStopped(s: State) -> bool:
    return any(
        route.stops and s.holds[r].changes[-1].not_processed and not _is_aborted_on_prefill(s, r)
        for r, route in enumerate(s.routes)
    )


@sometimes
def TransferIdReused(s: State) -> bool:
    return any(route.shares_id for route in s.routes)


@sometimes
def EachWaitsForTheOther(s: State) -> bool:
    """P holds one request that D cannot admit, and D another that P cannot."""
    on_p, on_d = s.prefill.requests, s.decode.requests
    return (
        not (s.prefill.pool.has_free_block or s.decode.pool.has_free_block)
        and any(_is_held(s, r) and on_d[r].status is Status.WAITING for r in REQUESTS)
        and any(on_d[r].awaits_recving and on_p[r].status is Status.WAITING for r in REQUESTS)
    )


@sometimes
def AnswerDropped(s: State) -> bool:
    return any(_is_dropped(s, r) and _is_held(s, r) for r in REQUESTS)


@sometimes
def AbortBeforeAllocation(s: State) -> bool:
    return any(
        _is_aborted_on_prefill(s, r)
        and (s.holds[r].changes[-1].not_processed or _leaves_the_queue(s.prefill, r))
        and not s.sends[s.transfer_of(r)].has_entry
        for r in REQUESTS
    )


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(
        (s.pulls[r].need_recv[-1] and s.pulls[r].target is None) or _leaves_the_queue(s.decode, r)
        for r in REQUESTS
    )


@sometimes
def WriteFailed(s: State) -> bool:
    return layerwise.has_failed_write(s)


@sometimes
def ReleaseBesidePull(s: State) -> bool:
    return LAYERWISE and any(
        decode.is_awaited(s, r, release.message) and s.pulls[r].target is not None
        for release in s.pulls[: len(REQUESTS)]
        for r in REQUESTS
        if release.patience is not None and release.target is None
    )


@sometimes
def RejectionAfterTransfer(s: State) -> bool:
    return s.seen.rejection_after_transfer


@sometimes
def PullUnanswered(s: State) -> bool:
    return s.seen.unanswered_pull


@sometimes
def DuplicateBesideAnother(s: State) -> bool:
    return s.seen.duplicate_beside_another


@sometimes
def SendersWaitForQueue(s: State) -> bool:
    """Each sender task waits for a request that P cannot admit, since it holds another."""
    on_p = s.prefill.requests
    waits = [
        any(
            sender.is_in(s, p, message, Stage.WAITING)
            and on_p[request_of(p)].status is Status.WAITING
            for p in PULLS
        )
        for message in PULLS
    ]
    is_behind = any(
        s.pulls[r].stage is Stage.BACKLOGGED and on_p[r].awaits_sending for r in REQUESTS
    )
    return is_behind and sum(waits) == SENDER_TASKS and not s.prefill.pool.has_free_block


@sometimes
def PrefillPreempted(s: State) -> bool:
    return any(hold.was_preempted for hold in s.holds)


def _leaves_the_queue(engine: Engine, r: int) -> bool:
    """It was aborted during a forward pass, so the scheduler has yet to hear."""
    return engine.aborts_queue[r] and engine.requests[r].status is Status.WAITING


def _is_held(s: State, r: int) -> bool:
    """Whether P keeps a finished prefill for D. In layerwise mode an abort keeps a block too."""
    has_hold = (
        s.layerwise[r].inference_finished if LAYERWISE else s.sends[s.transfer_of(r)].owner == r
    )
    return has_hold or any(changes.need_send for changes in s.holds[r].changes)


def _is_aborted_on_prefill(s: State, r: int) -> bool:
    return s.routes[r].is_cancelled or _is_dropped(s, r)


def _is_dropped(s: State, r: int) -> bool:
    return s.routes[r].has_left and not s.routes[r].to_decode
