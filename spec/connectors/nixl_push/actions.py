"""What can happen next. Among equally short traces, the action that is declared first wins."""

from model import STRONG, WEAK, action, choose, cover, drive, initial, require, say, signal
from spec.connectors.nixl_pull.components import BASE_WORKER
from spec.connectors.nixl_push import windows, writer
from spec.connectors.nixl_push.components import PUSH_SCHEDULER, PUSH_WORKER
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.phases import phase_of
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.protocol import PROTOCOL
from spec.connectors.nixl_push.settings import (
    ABORT_CANCELS,
    CANCELS,
    CHILDREN_WAIT_FOR_PREFILL,
    HANDSHAKES_FAIL,
    HANDSHAKES_RECOVER,
    IS_CONCURRENT,
    LACKS_TRANSFER_ID,
    NO_ABORT_AFTER_PIN,
    NO_ABORT_BEFORE_ANSWER,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ID_REUSE_WHILE_HELD,
    NOTIFS_FAIL,
    OTHER_TRAFFIC,
    POSTS_SUCCEED,
    PREFILL_REACHES_DECODE,
    REFUSES,
    REFUSES_FAILED_WRITES,
    REGISTRATIONS_LEAVE,
    RETRIES_HANDSHAKE,
    REUSES_ID,
    REUSES_TRANSFER_ID,
    ROUTING,
    SAME_ORDER,
    WARM,
    WRITES_SUCCEED,
)
from spec.connectors.nixl_push.state import (
    TICK_SECONDS,
    Handshake,
    Notifs,
    Push,
    Queued,
    State,
    Transfer,
)
from spec.frame import children, pair, router
from spec.frame.clock import declare_clock
from spec.frame.protocol import is_up
from spec.frame.router import Stage
from spec.frame.sizes import CHUNKS, NAMES, REQUESTS
from spec.frame.steps import declare_other_traffic, declare_steps
from spec.vllm import engine_core
from spec.vllm.block_pool import Block
from spec.vllm.components import CORE

_HANDSHAKE = BASE_WORKER._nixl_handshake


@initial
def start(s: State) -> None:
    """Both engines are idle, and may have met already."""
    if LACKS_TRANSFER_ID or REUSES_TRANSFER_ID:
        transfer_ids = "none" if LACKS_TRANSFER_ID else "client"
        pair.start(s, chunks=CHUNKS, routing=ROUTING, transfer_ids=transfer_ids)
    else:
        pair.start(s, chunks=CHUNKS, routing=ROUTING)
    # Engines that transfer nothing do not meet by serving a request.
    if not LACKS_TRANSFER_ID and (WARM or choose((False, True))):
        drive("warm_up")
        s.p_worker.handshake = s.d_worker.handshake = Handshake.DONE


# The router, and the clients behind it


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(is_up(s))
    if REUSES_ID and r == 1:
        router.submit(s, P, r, id_of=0)
        require(not (NO_ID_REUSE_WHILE_HELD and windows.IdReusedWhileHeld(s)))
    else:
        children.submit(s, P, r)
    for route in s.routes if IS_CONCURRENT else []:
        route.receive_params(None)  # It makes them itself.


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(is_up(s))
    children.hand_off(s, D, r)
    require(not (SAME_ORDER and windows.OrdersCross(s)))
    if REUSES_ID and r == 1:
        s.b_is_ahead = s.routes[0].stage is not Stage.AT_DECODE


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(is_up(s))
    require(not (NO_ABORT_AFTER_PIN and s.prefill.requests[r].awaits_sending))
    cover("abort before the hand-off", phase_of(s, r))
    router.abort_on_prefill(s, P, r)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS)
def client_leaves_decode(s: State, r: int) -> None:
    """A concurrent router may have two connections open, and closes both."""
    require(is_up(s))
    is_on_prefill = s.prefill.requests[r].is_live
    if s.loads[r].do_remote_prefill:
        require(not NO_ABORT_IN_DECODE_QUEUE)
    elif s.decode.requests[r].awaits_recving:
        require(not (is_on_prefill and NO_ABORT_BEFORE_ANSWER))
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)
    if is_on_prefill:
        say("router", f"aborts {NAMES[r]} on P too", at=CORE.abort_requests, to=P.scheduler)
        engine_core.abort(s, P, r)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS[: 0 if router.STREAMS else None], fairness=STRONG)
def rejection_follows(s: State, r: int) -> None:
    require(is_up(s))
    router.reject_after_end(s, D, r)
    if ABORT_CANCELS:
        s.loads[r].orders[-1].need_cancel = True
    else:
        say(
            "D",
            "queues an empty receive for the rejection, which no write will end",
            at=PUSH_SCHEDULER.request_finished,
        )
        s.loads[r].orders[-1].rejection = True


# The busy loops, and their writer threads


declare_steps(PROTOCOL)


@action(fairness=WEAK)
def prefill_writer_runs(s: State) -> None:
    require(is_up(s) and writer.has_work_on_prefill(s))
    drive("network.run_writer", P.rig)
    writer.run_on_prefill(s)
    PROTOCOL.clear_dead_state(s)


@action(fairness=WEAK)
def decode_writer_runs(s: State) -> None:
    require(is_up(s) and writer.has_work_on_decode(s))
    drive("network.run_writer", D.rig)
    writer.run_on_decode(s)


@action
def post_fails(s: State) -> None:
    """A pass of P's writer in which nixl raises as a write is posted."""
    require(not POSTS_SUCCEED and is_up(s) and writer.has_work_on_prefill(s))
    drive("network.fail_next_post")
    drive("network.run_writer", P.rig)
    s.refuses_post = True
    writer.run_on_prefill(s)
    require(not s.refuses_post)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS[: None if NOTIFS_FAIL else 0])
def heartbeat_fails(s: State, r: int) -> None:
    """A step of D in which nixl raises as it is given a heartbeat that names r."""
    require(is_up(s) and engine_core.has_news(s, D))
    cover("nixl refuses a heartbeat", phase_of(s, r))
    drive("network.fail_next_notification", NAMES[r])
    s.refused_notif = r
    engine_core.begin_step(s, D)
    require(s.refused_notif is None)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS[: None if NOTIFS_FAIL else 0])
def registration_fails(s: State, r: int) -> None:
    """A pass of D's writer in which nixl raises as it is given the registration of r."""
    require(not REGISTRATIONS_LEAVE and is_up(s) and writer.has_work_on_decode(s))
    drive("network.fail_next_notification", NAMES[r])
    drive("network.run_writer", D.rig)
    s.refused_notif = r
    writer.run_on_decode(s)
    require(s.refused_notif is None)


declare_other_traffic(PROTOCOL, OTHER_TRAFFIC)


# nixl, and the handshakes' side channel


@action(fairness=STRONG if HANDSHAKES_RECOVER else WEAK)
def handshake_ends(s: State) -> None:
    """P starts its own only for a registration, so the two are never pending together."""
    require(is_up(s) and Handshake.PENDING in (s.p_worker.handshake, s.d_worker.handshake))
    drive("network.complete_handshakes")
    if s.d_worker.handshake is Handshake.PENDING:
        say("nixl", "completes D's handshake with P", at=_HANDSHAKE, by="nixl", to="D worker")
        s.d_worker.handshake = Handshake.DONE
        for load in s.loads:
            if load.queued is Queued.BEHIND_HANDSHAKE:
                load.queued, s.d_worker.is_woken = Queued.IN_INBOX, True
            if CANCELS and load.cancel is Queued.BEHIND_HANDSHAKE:
                load.cancel, s.d_worker.is_woken = Queued.IN_INBOX, True
    else:
        say("nixl", "completes P's handshake with D", at=_HANDSHAKE, by="nixl", to="P worker")
        s.p_worker.handshake = Handshake.DONE
        _requeue(s)


def _requeue(s: State) -> None:
    for push in s.pushes:
        if push.queued is Queued.BEHIND_HANDSHAKE:
            push.queued, s.p_worker.is_woken = Queued.DEFERRED, True
    for hold in s.holds:
        if REFUSES and hold.refusal is Queued.BEHIND_HANDSHAKE:
            hold.refusal, s.p_worker.is_woken = Queued.DEFERRED, True


@action
def decode_handshake_fails(s: State) -> None:
    require(HANDSHAKES_FAIL and is_up(s) and s.d_worker.handshake is Handshake.PENDING)
    drive("network.fail_handshakes")
    say("nixl", "fails D's handshake with P", at=_HANDSHAKE, by="nixl", to="D worker")
    s.d_worker.handshake = Handshake.NONE
    for r, load in enumerate(s.loads):
        s.history.record_fault(r, router.needs_handshake(s, r))
        cover("D's handshake fails", phase_of(s, r))
        if load.queued is Queued.BEHIND_HANDSHAKE:
            load.queued, load.registration, load.has_failed = Queued.NOWHERE, None, True
        if CANCELS and load.cancel is Queued.BEHIND_HANDSHAKE:
            load.cancel = Queued.NOWHERE


@action
def prefill_handshake_fails(s: State) -> None:
    require(HANDSHAKES_FAIL and not PREFILL_REACHES_DECODE and is_up(s))
    require(s.p_worker.handshake is Handshake.PENDING)
    drive("network.fail_handshakes")
    verb = "requeues" if RETRIES_HANDSHAKE else "drops"
    say(
        "nixl",
        f"fails P's handshake with D, and P {verb} the writes that wait for it",
        at=_HANDSHAKE,
        by="nixl",
        to="P worker",
    )
    s.p_worker.handshake, s.dropped_write = Handshake.NONE, True
    for r in REQUESTS:
        s.history.record_fault(r, router.needs_handshake(s, r))
    if RETRIES_HANDSHAKE:
        _requeue(s)
    for r in REQUESTS:
        if s.pushes[r].queued is Queued.BEHIND_HANDSHAKE:
            s.pushes[r] = Push()
        if REFUSES and s.holds[r].refusal is Queued.BEHIND_HANDSHAKE:
            s.holds[r].refusal = Queued.NOWHERE


@action(r=REQUESTS, fairness=WEAK)
def bytes_move(s: State, r: int) -> None:
    """A write copies whatever the block holds by now, and sends the completion."""
    push = s.pushes[r]
    require(is_up(s) and push.is_writing)
    reader, source, target = push.reader, push.source, push.target
    assert reader is not None and source is not None and target is not None
    drive("network.move_bytes", NAMES[reader])
    is_freed = s.prefill.requests[r].block != source
    say(
        "nixl",
        f"copies {NAMES[r]}'s block to D" + ", though P has freed it" * is_freed,
        at=PUSH_WORKER._xfer_blocks,
        by="P worker",
        to="D worker",
    )
    kv = s.prefill.pool.blocks[source].kv
    owner = r if children.have_one_prompt(r, reader) else reader
    if kv is not None and children.have_one_prompt(kv, reader):
        kv = reader
    s.decode.pool.blocks[target] = Block(kv=kv, dangling=s.prefill.requests[owner].block != source)
    s.history.use_after_free |= s.decode.requests[reader].block != target
    if push.transfer is Transfer.PROC:
        signal(f"prefill sends completion {NAMES[reader]}")
        s.in_flight[reader].completion = True
    s.pushes[r] = Push(transfer=Transfer.DONE if push.transfer is Transfer.PROC else Transfer.NONE)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS)
def write_fails(s: State, r: int) -> None:
    push = s.pushes[r]
    require(not WRITES_SUCCEED and is_up(s) and push.transfer is Transfer.PROC)
    reader = push.reader
    assert reader is not None
    drive("network.fail_transfer", NAMES[reader])
    say(
        "nixl",
        f"fails the write of {NAMES[r]}",
        at=PUSH_WORKER._xfer_blocks,
        by="nixl",
        to="P worker",
    )
    s.pushes[r] = Push(reader=push.reader if REFUSES_FAILED_WRITES else None, transfer=Transfer.ERR)
    s.history.record_fault(r)
    s.history.record_fault(reader)


@action(fairness=WEAK)
def notifications_arrive(s: State) -> None:
    """All that are in flight come together. They wake no writer."""
    require(is_up(s) and any(notifs != Notifs() for notifs in s.in_flight))
    drive("network.deliver_notifications")
    say("nixl", "delivers the notifications in flight")
    for r, unread in enumerate(s.unread):
        unread.heartbeat |= s.in_flight[r].heartbeat
        unread.completion |= s.in_flight[r].completion
        unread.cancel |= s.in_flight[r].cancel
        unread.refusal |= s.in_flight[r].refusal
        if s.in_flight[r].registration is not None:
            unread.registration = s.in_flight[r].registration
        s.in_flight[r] = Notifs()
    require(not (CHILDREN_WAIT_FOR_PREFILL and windows.ChildrenReachDecodeFirst(s)))


time_passes = declare_clock(PROTOCOL, TICK_SECONDS)
