"""What the assumptions exclude. Only the outside world's actions ask, and the clock in a stall."""

from spec.connectors.mooncake import sender
from spec.connectors.mooncake.settings import (
    ANSWERS_COME_IN_TIME,
    FEW_PULLS_OVERTAKE,
    LAYERWISE,
    P_BLOCKS,
    PULLS_COME_IN_TIME,
    PULLS_SUCCEED,
    REJECTIONS,
    REJECTIONS_BEAT_THE_WRITE,
    REJECTIONS_GO_ALONE,
    RELEASES_GO_ALONE,
    REMEMBERS_EXPIRED,
    SAME_ORDER,
    SENDER_TASKS,
    request_of,
)
from spec.connectors.mooncake.state import TIMEOUT, Stage, State
from spec.frame.pair import D_BLOCKS
from spec.frame.router import STREAMS
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Status


def overtakes_too_far(s: State) -> bool:
    """Whether D's blocks or P's sender tasks will be used up by requests that P cannot prefill,
    since its own pool is full of earlier ones that D has yet to get."""
    for first in REQUESTS:
        overtaken = sum(not (each.to_decode or each.has_left) for each in s.routes[:first])
        on_decode = sum(each.status is not Status.UNKNOWN for each in s.decode.requests[first:])
        messages = sum(each.to_decode for each in s.routes[first:]) * (1 if STREAMS else 2)
        fills_decode = SAME_ORDER and on_decode >= D_BLOCKS
        fills_tasks = FEW_PULLS_OVERTAKE and not LAYERWISE and messages >= SENDER_TASKS
        if overtaken >= P_BLOCKS and (fills_decode or fills_tasks):
            return True
    return False


def shares_a_message(s: State) -> bool:
    """Whether D's next step may put a release beside a pull that it would make fail."""
    if not LAYERWISE:
        return False
    engine = s.decode
    has_room = engine.pool.has_free_block or engine.in_forward_pass
    is_queued = [request.status is Status.WAITING for request in engine.requests]
    pulls = [is_queued[r] and has_room and not engine.aborts_queue[r] for r in REQUESTS]
    releases = [
        (is_queued[r] and engine.aborts_queue[r])
        or (s.pulls[r].need_recv[-1] and s.pulls[r].target is None)
        for r in REQUESTS
    ]
    is_duplicate_beside_another = any(
        s.pulls[p].need_recv[-1]
        and s.pulls[request_of(p)].stage is not Stage.ABSENT
        and any(pulls[r] or releases[r] for r in REQUESTS if r != request_of(p))
        for p in REJECTIONS
    )
    return (RELEASES_GO_ALONE and any(releases) and any(pulls)) or (
        REJECTIONS_GO_ALONE and is_duplicate_beside_another
    )


def rejection_would_be_late(s: State, r: int) -> bool:
    """Whether a client that leaves now is too late, or in D's queue so early that its own release
    may end the transfer."""
    awaits_write = s.pulls[r].target is not None and s.pulls[r].stage is not Stage.ABSENT
    return REJECTIONS_BEAT_THE_WRITE and not (STREAMS or LAYERWISE or awaits_write)


def write_would_beat_rejection(s: State, message: int) -> bool:
    return REJECTIONS_BEAT_THE_WRITE and any(
        sender.is_in(s, request_of(p), message, Stage.WRITING)
        and (
            s.decode.aborts_queue[request_of(p)]
            or s.routes[request_of(p)].owes_rejection
            or any(s.pulls[p].need_recv)
            or s.pulls[p].stage in (Stage.QUEUED, Stage.BACKLOGGED)
        )
        for p in REJECTIONS
    )


def may_be_written(s: State, p: int) -> bool:
    """Whether P may yet write into the pull's block."""
    pull, send = s.pulls[p], s.sends[s.transfer_of(p)]
    is_dropped = not send.has_entry and bool(send.expired_ticks_left)
    is_hopeless = pull.stage is Stage.ORPHANED or (is_dropped and pull.stage is not Stage.WRITING)
    return pull.target is not None and pull.stage is not Stage.ABSENT and not is_hopeless


def stall_misses_deadline(s: State, r: int) -> bool:
    """Whether a tick would pass a deadline that an assumption says the world meets."""
    send, pull = s.sends[s.transfer_of(r)], s.pulls[r]
    will_pull = (
        s.routes[r].owes_decode
        or s.decode.requests[r].status is Status.WAITING
        or any(pull.need_recv)
        or pull.stage is Stage.QUEUED
    )
    is_about_to_go = (send.expired_ticks_left if REMEMBERS_EXPIRED else send.ticks_left) == 1
    # A pull that P took in time is for P's own timeout to end.
    is_up_to_prefill = sender.is_waiting(s, r) and pull.ticks_left <= 1
    is_answer_late = pull.patience == 1 and may_be_written(s, r) and not is_up_to_prefill
    # One that P takes late may then queue behind another request, where no tick is a stall.
    may_queue = len(REQUESTS) > 1 and send.owner is None and may_be_written(s, r)
    is_untaken = pull.stage in (Stage.QUEUED, Stage.BACKLOGGED)
    is_answer_late |= may_queue and is_untaken and pull.patience == TIMEOUT
    return (
        (PULLS_COME_IN_TIME and will_pull and is_about_to_go)
        or (ANSWERS_COME_IN_TIME and is_answer_late)
        or (PULLS_SUCCEED and sender.is_waiting(s, r) and pull.ticks_left == 1)
    )
