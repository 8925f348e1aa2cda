"""What can happen next: the router, the two busy loops, D's receiving thread and the clock.

Among equally short traces the first action wins. So time passes while the router has the request,
where long delays are likeliest, and other traffic comes late.
"""

from model import STRONG, WEAK, action, cover, drive, initial, require, say
from spec.connectors.ascend_mooncake import decode, prefill
from spec.connectors.ascend_mooncake.components import RECEIVER
from spec.connectors.ascend_mooncake.decode import D
from spec.connectors.ascend_mooncake.phases import phase_of
from spec.connectors.ascend_mooncake.prefill import P
from spec.connectors.ascend_mooncake.protocol import PROTOCOL
from spec.connectors.ascend_mooncake.settings import (
    JOB_NAMES,
    NO_ABORT_AFTER_HOLD,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ABORT_WHILE_LOADING,
    NO_ABORT_WHILE_PREFILLING,
    OTHER_TRAFFIC,
    READS_OUTLAST_THEIR_STEP,
    READS_SUCCEED,
    REPORTS_FAILED_READS,
)
from spec.connectors.ascend_mooncake.state import TICK_SECONDS, State
from spec.frame import pair, router
from spec.frame.clock import declare_clock
from spec.frame.protocol import is_up
from spec.frame.router import Stage
from spec.frame.sizes import CHUNKS, NAMES, REQUESTS
from spec.frame.steps import declare_other_traffic, declare_steps
from spec.vllm import engine_core
from spec.vllm.engine import Status


@initial
def start(s: State) -> None:
    pair.start(s, chunks=CHUNKS)


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(is_up(s))
    router.submit(s, P, r)


declare_steps(PROTOCOL)
time_passes = declare_clock(PROTOCOL, TICK_SECONDS)


# The hand-off, and clients that leave


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(is_up(s))
    router.hand_off(s, D, r)


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(is_up(s))
    require(not (NO_ABORT_WHILE_PREFILLING and s.prefill.requests[r].status is Status.RUNNING))
    require(not (NO_ABORT_AFTER_HOLD and s.routes[r].stage is Stage.HAS_PARAMS))
    cover("abort", phase_of(s, r))
    router.abort_on_prefill(s, P, r)


@action(r=REQUESTS)
def client_leaves_decode(s: State, r: int) -> None:
    request = s.decode.requests[r]
    require(is_up(s))
    require(not (NO_ABORT_IN_DECODE_QUEUE and request.status is Status.WAITING))
    require(not (NO_ABORT_WHILE_LOADING and request.awaits_recving))
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)


@action(r=() if router.STREAMS else REQUESTS, fairness=STRONG)
def decode_rejects(s: State, r: int) -> None:
    require(is_up(s))
    cover("the rejection", phase_of(s, r))
    router.reject_after_end(s, D, r)
    decode.finish_without_blocks(s, len(REQUESTS) + r)


# D's receiving thread, and the network


@action
def read_fails(s: State) -> None:
    require(not READS_SUCCEED and is_up(s) and decode.is_reading(s))
    r = decode.in_hand(s)
    cover("the read fails", phase_of(s, r))
    drive("network.fail_transfer", NAMES[r])
    say(
        "mooncake",
        f"fails the read of {NAMES[r]}" + ", which D only logs" * (not REPORTS_FAILED_READS),
        at=RECEIVER._handle_request,
        by="mooncake",
        to="D worker",
    )
    s.pulls[r].failed = REPORTS_FAILED_READS
    s.seen.failed_read = True
    s.history.record_fault(r)
    decode.end_read(s)


@action(fairness=WEAK)
def bytes_move(s: State) -> None:
    require(is_up(s) and decode.is_reading(s))
    drive("network.move_bytes", NAMES[decode.in_hand(s)])
    decode.read(s)


@action
def read_outruns_step(s: State) -> None:
    """The thread runs as soon as it has a job, and D's worker is slower than the whole read."""
    require(not READS_OUTLAST_THEIR_STEP and is_up(s) and not s.decode.in_forward_pass)
    require(s.receiver.jobs[0] is None)
    require(s.decode.waiting[0] is not None and s.decode.pool.has_free_block)
    drive("network.rush_next_read")
    s.receiver.outruns_step = s.seen.read_outran_step = True
    engine_core.begin_step(s, D)


@action(fairness=WEAK)
def done_arrives(s: State) -> None:
    """None is lost, and the ACK comes back at once."""
    require(is_up(s) and s.receiver.is_sending_done)
    job = decode.in_hand(s)
    r = job % len(REQUESTS)
    drive("network.deliver_done", JOB_NAMES[job])
    say(
        "zmq",
        f'delivers "done" for {JOB_NAMES[job]} to P' + ", before the hold" * s.holds[r].need_send,
        at=RECEIVER._send_done_recv_signal,
        to="P worker",
    )
    prefill.receive_done(s, r)
    decode.receive_ack(s)


declare_other_traffic(PROTOCOL, OTHER_TRAFFIC)
