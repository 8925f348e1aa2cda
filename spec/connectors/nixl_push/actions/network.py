"""nixl, and the handshakes' side channel."""

from model import STRONG, WEAK, action, cover, drive, require, say, signal
from spec.connectors.nixl_push.actions.common import forget, is_up
from spec.connectors.nixl_push.phases import phase_of
from spec.connectors.nixl_push.settings import (
    CANCELS,
    HANDSHAKES_FAIL,
    HANDSHAKES_RECOVER,
    PREFILL_REACHES_DECODE,
    REFUSES,
    REFUSES_FAILED_WRITES,
    RETRIES_HANDSHAKE,
    WRITES_SUCCEED,
)
from spec.connectors.nixl_push.state import Handshake, Notifs, Push, Queued, State, Transfer
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.block_pool import Block


@action(fairness=STRONG if HANDSHAKES_RECOVER else WEAK)
def handshake_ends(s: State) -> None:
    """P starts its own only for a registration, so the two are never pending together."""
    require(is_up(s) and Handshake.PENDING in (s.p_worker.handshake, s.d_worker.handshake))
    drive("network.complete_handshakes")
    if s.d_worker.handshake is Handshake.PENDING:
        say("nixl", "completes D's handshake with P")
        s.d_worker.handshake = Handshake.DONE
        for load in s.loads:
            if load.queued is Queued.BEHIND_HANDSHAKE:
                load.queued, s.d_worker.is_woken = Queued.IN_INBOX, True
            if CANCELS and load.cancel is Queued.BEHIND_HANDSHAKE:
                load.cancel, s.d_worker.is_woken = Queued.IN_INBOX, True
    else:
        say("nixl", "completes P's handshake with D")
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
    say("nixl", "fails D's handshake with P")
    s.d_worker.handshake = Handshake.NONE
    s.history.record_fault()
    for r, load in enumerate(s.loads):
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
    say("nixl", f"fails P's handshake with D, and P {verb} the writes that wait for it")
    s.p_worker.handshake = Handshake.NONE
    s.history.record_fault()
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
    require(is_up(s) and push.transfer is Transfer.PROC)
    reader, source, target = push.reader, push.source, push.target
    assert reader is not None and source is not None and target is not None
    drive("network.move_bytes", NAMES[reader])
    is_freed = s.prefill.requests[r].block != source
    say("nixl", f"copies {NAMES[r]}'s block to D" + ", though P has freed it" * is_freed)
    signal(f"prefill sends completion {NAMES[reader]}")
    kv = s.prefill.pool.blocks[source].kv
    s.decode.pool.blocks[target] = Block(kv=kv, dangling=s.prefill.requests[reader].block != source)
    s.history.use_after_free |= s.decode.requests[reader].block != target
    s.in_flight[reader].completion = True
    s.pushes[r] = Push(transfer=Transfer.DONE)
    forget(s)


@action(r=REQUESTS)
def write_fails(s: State, r: int) -> None:
    push = s.pushes[r]
    require(not WRITES_SUCCEED and is_up(s) and push.transfer is Transfer.PROC)
    assert push.reader is not None
    drive("network.fail_transfer", NAMES[push.reader])
    say("nixl", f"fails the write of {NAMES[r]}")
    s.pushes[r] = Push(reader=push.reader if REFUSES_FAILED_WRITES else None, transfer=Transfer.ERR)
    s.history.record_fault()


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
