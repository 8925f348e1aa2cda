"""What can happen next: the router, the two busy loops, D's receiving thread and the clock.

Among equally short traces the first action wins. So time passes while the router has the request,
where long delays are likeliest, and other traffic comes late.
"""

from model import STRONG, WEAK, action, cover, drive, elapse, initial, require, say
from spec.connectors.ascend_mooncake import decode, prefill
from spec.connectors.ascend_mooncake.decode import D
from spec.connectors.ascend_mooncake.phases import phase_of
from spec.connectors.ascend_mooncake.prefill import P
from spec.connectors.ascend_mooncake.settings import (
    ABORTS,
    D_BLOCKS,
    DONE_BEATS_THE_TIMEOUT,
    NO_ABORT_AFTER_HOLD,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ABORT_WHILE_LOADING,
    NO_ABORT_WHILE_PREFILLING,
    OTHER_TRAFFIC,
    READS_BEAT_THE_TIMEOUT,
    READS_OUTLAST_THEIR_STEP,
    READS_SUCCEED,
)
from spec.connectors.ascend_mooncake.state import TICK_SECONDS, State
from spec.frame import router
from spec.frame.router import Stage
from spec.frame.sizes import BLOCKS, CHUNKS, NAMES, REQUESTS
from spec.vllm import engine_core
from spec.vllm.engine import Role, Status


@initial
def start(s: State) -> None:
    s.prefill.pool.fill(BLOCKS)
    s.decode.pool.fill(D_BLOCKS)
    drive("start", prefill_blocks=BLOCKS, decode_blocks=D_BLOCKS, chunks=CHUNKS)


def _is_up(s: State) -> bool:
    """A crash ends the behaviour."""
    return not s.history.crashed


def is_reading(s: State) -> bool:
    return s.receiver.jobs[0] is not None and not s.receiver.is_sending_done


def is_sending_done(s: State, r: int) -> bool:
    return s.receiver.is_sending_done and s.receiver.jobs[0] == r


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(_is_up(s))
    router.submit(s, P, r)


# The engines. A step that would change nothing is left out.


@action(role=(P, D), fairness=WEAK)
def step_begins(s: State, role: Role) -> None:
    require(_is_up(s) and engine_core.has_news(s, role))
    engine_core.begin_step(s, role)


@action(role=(P, D), fairness=WEAK)
def step_ends(s: State, role: Role) -> None:
    require(_is_up(s))
    engine_core.end_step(s, role)


# The clock


@action(fairness=STRONG)
def time_passes(s: State) -> None:
    """A busy loop turns in milliseconds: only a forward pass keeps an engine from its news."""
    require(_is_up(s) and not engine_core.has_news(s, P) and not engine_core.has_news(s, D))
    drive("wait", lease_sixths=1)
    elapse(TICK_SECONDS)
    if _is_held_up(s):
        s.history.record_stall()
    for r, hold in enumerate(s.holds):
        if hold.ticks_left == 1:
            require(not (READS_BEAT_THE_TIMEOUT and _will_be_read(s, r)))
            require(not (DONE_BEATS_THE_TIMEOUT and is_sending_done(s, r)))
        if hold.ticks_left:
            hold.ticks_left -= 1


def _will_be_read(s: State, r: int) -> bool:
    return (
        s.routes[r].stage is Stage.HAS_PARAMS
        or s.decode.requests[r].status is Status.WAITING
        or s.pulls[r].local_block is not None
    )


def _is_held_up(s: State) -> bool:
    """By the outside world. A slow read does not count: nothing bounds how long a load takes."""
    return (
        any(route.stage is Stage.HAS_PARAMS for route in s.routes)
        or s.receiver.is_sending_done
        or s.prefill.in_forward_pass
        or s.decode.in_forward_pass
    )


# The hand-off, and clients that leave


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(_is_up(s))
    router.hand_off(s, D, r)


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(ABORTS and _is_up(s))
    require(not (NO_ABORT_WHILE_PREFILLING and s.prefill.requests[r].status is Status.RUNNING))
    require(not (NO_ABORT_AFTER_HOLD and s.routes[r].stage is Stage.HAS_PARAMS))
    cover("abort", phase_of(s, r))
    router.abort_on_prefill(s, P, r)


@action(r=REQUESTS)
def client_leaves_decode(s: State, r: int) -> None:
    request = s.decode.requests[r]
    require(ABORTS and _is_up(s))
    require(not (NO_ABORT_IN_DECODE_QUEUE and request.status is Status.WAITING))
    require(not (NO_ABORT_WHILE_LOADING and request.awaits_recving))
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)


# D's receiving thread, and the network


@action
def read_fails(s: State) -> None:
    require(not READS_SUCCEED and _is_up(s) and is_reading(s))
    r = decode.in_hand(s)
    cover("the read fails", phase_of(s, r))
    drive("network.fail_transfer", NAMES[r])
    say("mooncake", f"fails the read of {NAMES[r]}, which D only logs")
    s.seen.failed_read = True
    s.history.record_fault()
    decode.end_read(s)


@action(fairness=WEAK)
def bytes_move(s: State) -> None:
    require(_is_up(s) and is_reading(s))
    drive("network.move_bytes", NAMES[decode.in_hand(s)])
    decode.read(s)


@action
def read_outruns_step(s: State) -> None:
    """The thread runs as soon as it has a job, and D's worker is slower than the whole read."""
    require(not READS_OUTLAST_THEIR_STEP and _is_up(s) and not s.decode.in_forward_pass)
    require(s.receiver.jobs[0] is None)
    require(s.decode.waiting[0] is not None and s.decode.pool.has_free_block)
    drive("network.rush_next_read")
    s.receiver.outruns_step = s.seen.read_outran_step = True
    engine_core.begin_step(s, D)


@action(fairness=WEAK)
def done_arrives(s: State) -> None:
    """None is lost, and the ACK comes back at once."""
    require(_is_up(s) and s.receiver.is_sending_done)
    r = decode.in_hand(s)
    drive("network.deliver_done", NAMES[r])
    say("zmq", f'delivers "done" for {NAMES[r]} to P' + ", before the hold" * s.holds[r].need_send)
    prefill.receive_done(s, r)
    decode.receive_ack(s)


# Other clients


@action(role=(P, D))
def other_traffic_arrives(s: State, role: Role) -> None:
    """It wakes an idle engine, reuses its free blocks, and gives it a step that may be long."""
    require(OTHER_TRAFFIC and _is_up(s))
    # Else the engines could take turns for ever, with no moment at which time can pass.
    require(not engine_core.has_news(s, D if role is P else P))
    engine_core.admit_other_traffic(s, role)
    engine_core.begin_step(s, role)
