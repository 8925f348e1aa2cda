"""A pass of _push_writer_loop, on D and on P."""

from model import cover, say, signal
from spec.connectors.nixl_push import decode, prefill
from spec.connectors.nixl_push.components import PUSH_WORKER
from spec.connectors.nixl_push.decode import ensure_handshake
from spec.connectors.nixl_push.phases import phase_of
from spec.connectors.nixl_push.settings import (
    CANCELS,
    FAILS_UNSENT_REGISTRATION,
    KEEPS_EARLY_REGISTRATION,
    NOTIFS_FAIL,
    PAIRS_BY_TRANSFER_ID,
    REFUSES,
    REFUSES_FAILED_WRITES,
    REUSES_ID,
    SHARE_A_KEY,
    TRACKS_PUSHES,
)
from spec.connectors.nixl_push.state import Push, Queued, State, Transfer
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.components import ITS_WORKER

_P, _D = "P writer", "D writer"


def has_work_on_decode(s: State) -> bool:
    has_registration = any(load.queued is Queued.IN_INBOX for load in s.loads)
    has_cancel = CANCELS and any(load.cancel is Queued.IN_INBOX for load in s.loads)
    return s.d_worker.is_woken and (has_registration or has_cancel or decode.has_unread(s))


def has_work_on_prefill(s: State) -> bool:
    return prefill.writer_is_awake(s) and (
        prefill.has_unread(s)
        or any(push.queued in (Queued.IN_INBOX, Queued.DEFERRED) for push in s.pushes)
        or any(hold.evicts for hold in s.holds)
        or (REFUSES and any(hold.refusal is Queued.DEFERRED for hold in s.holds))
    )


def has_work(s: State) -> bool:
    return has_work_on_prefill(s) or has_work_on_decode(s)


def has_message_behind_handshake(s: State) -> bool:
    """Whether a cancel or a refusal awaits a handshake, whose end sends it with no engine step."""
    return any(load.cancel is Queued.BEHIND_HANDSHAKE for load in s.loads) or any(
        hold.refusal is Queued.BEHIND_HANDSHAKE for hold in s.holds
    )


def run_on_decode(s: State) -> None:
    s.d_worker.is_woken = False
    for r, load in enumerate(s.loads):
        if load.queued is Queued.IN_INBOX:
            if ensure_handshake(s.d_worker, _D):
                _do_send_reg_notif(s, r)
            else:
                load.queued = Queued.BEHIND_HANDSHAKE
        if CANCELS and load.cancel is Queued.IN_INBOX:
            _send_cancel(s, r)
        if REFUSES and s.unread[r].refusal:
            say(_D, f"reads the refusal of {NAMES[r]}", by=ITS_WORKER)
            s.unread[r].refusal, load.has_failed = False, True
        if s.unread[r].completion:
            say(_D, f"passes on the completion of {NAMES[r]}", at=PUSH_WORKER._push_writer_loop)
            s.unread[r].completion, s.forwarded[r].completion = False, True


def _do_send_reg_notif(s: State, r: int) -> None:
    load = s.loads[r]
    if NOTIFS_FAIL and s.refused_notif == r:
        say(
            _D,
            f"logs that nixl has refused the registration of {NAMES[r]}",
            at=PUSH_WORKER._do_send_reg_notif,
        )
        s.refused_notif, s.dropped_registration = None, True
        s.history.record_fault(r)
        load.has_failed |= FAILS_UNSENT_REGISTRATION
    else:
        say(
            _D,
            f"sends P the registration of {NAMES[r]}",
            at=PUSH_WORKER._do_send_reg_notif,
            to="nixl",
        )
        signal(f"decode registers {NAMES[r]}")
        s.in_flight[r].registration = load.registration
    load.queued, load.registration = Queued.NOWHERE, None


def _send_cancel(s: State, r: int) -> None:
    if ensure_handshake(s.d_worker, _D):
        say(_D, f"sends P a cancel of {NAMES[r]}", by=ITS_WORKER, to="nixl")
        signal(f"decode cancels {NAMES[r]}")
        s.loads[r].cancel, s.in_flight[r].cancel = Queued.NOWHERE, True
    else:
        s.loads[r].cancel = Queued.BEHIND_HANDSHAKE


def _refuse(s: State, reader: int) -> None:
    """Promise D that nothing will be written for this registration."""
    if ensure_handshake(s.p_worker, _P):
        say(_P, f"sends D a refusal of {NAMES[reader]}", by=ITS_WORKER, to="nixl")
        signal(f"prefill refuses {NAMES[reader]}")
        s.holds[reader].refusal, s.in_flight[reader].refusal = Queued.NOWHERE, True
    else:
        s.holds[reader].refusal = Queued.BEHIND_HANDSHAKE


def run_on_prefill(s: State) -> None:
    s.p_worker.is_woken = False
    for reader, hold in enumerate(s.holds):
        if REFUSES and hold.refusal is Queued.DEFERRED:
            _refuse(s, reader)
    for r, push in enumerate(s.pushes):
        if push.queued is Queued.DEFERRED:
            _do_start_push_kv(s, r)
    for r, push in enumerate(s.pushes):
        if push.queued is Queued.IN_INBOX:
            say(_P, f"takes {NAMES[r]}'s finished block", at=PUSH_WORKER._push_writer_loop)
            push.queued = Queued.UNMATCHED
            for reader in _in_decodes_order(s):
                _match(s, r, reader)
    for r, hold in enumerate(s.holds):
        if hold.evicts and s.pushes[r].queued is Queued.UNMATCHED:
            say(_P, f"forgets {NAMES[r]}'s block", at=PUSH_WORKER._push_writer_loop)
            s.pushes[r] = Push()
        hold.evicts = False
    for reader in _in_decodes_order(s):
        notifs = s.unread[reader]
        s.forwarded[reader].heartbeat |= notifs.heartbeat
        if notifs.registration is not None:
            cover("P reads the registration", phase_of(s, reader))
            say(
                _P,
                f"reads the registration of {NAMES[reader]}",
                at=PUSH_WORKER._handle_push_reg_notif,
            )
            s.holds[reader].registration = notifs.registration
            for r in REQUESTS:
                _match(s, r, reader)
            _overwrite_registration(s, reader)
            if not KEEPS_EARLY_REGISTRATION:
                s.holds[reader].registration = None
        notifs.heartbeat, notifs.registration = False, None
        if CANCELS and notifs.cancel:
            notifs.cancel, s.forwarded[reader].cancel = False, True
            if s.holds[reader].registration is not None:
                s.holds[reader].registration = None
                _refuse(s, reader)


def _in_decodes_order(s: State) -> list[int]:
    """The order matters only between two registrations with one id."""
    if not REUSES_ID:
        return list(REQUESTS)
    return [int(s.b_is_ahead), int(not s.b_is_ahead), *REQUESTS[2:]]


def _overwrite_registration(s: State, reader: int) -> None:
    """_pending_d_registrations has room for one registration with each transfer_id."""
    for other, hold in enumerate(s.holds):
        has_same_key = PAIRS_BY_TRANSFER_ID and SHARE_A_KEY and other + reader == 1
        if (
            has_same_key
            and hold.registration is not None
            and s.holds[reader].registration is not None
        ):
            say(
                _P,
                f"overwrites the registration of {NAMES[other]}, which has the same transfer_id",
                at=PUSH_WORKER._handle_push_reg_notif,
            )
            hold.registration = None


def _match(s: State, r: int, reader: int) -> None:
    """Pair by transfer_id, or on older releases by the id without an engine's random suffix."""
    push, hold = s.pushes[r], s.holds[reader]
    has_same_key = r == reader or (SHARE_A_KEY and r + reader == 1)
    if has_same_key and push.queued is Queued.UNMATCHED and hold.registration is not None:
        push.reader, push.target, hold.registration = reader, hold.registration, None
        _do_start_push_kv(s, r)


def _do_start_push_kv(s: State, r: int) -> None:
    push = s.pushes[r]
    assert push.reader is not None
    if TRACKS_PUSHES and not s.holds[r].to_process:
        say(
            _P,
            f"drops the write of {NAMES[r]}, which P has released",
            at=PUSH_WORKER._do_start_push_kv,
        )
        if REFUSES:
            _refuse(s, push.reader)
        s.pushes[r] = Push()
    elif not ensure_handshake(s.p_worker, _P):
        push.queued = Queued.BEHIND_HANDSHAKE
    elif s.refuses_post:
        say(_P, f"logs that nixl has refused the write of {NAMES[r]}", at=PUSH_WORKER._xfer_blocks)
        s.history.record_fault(r)
        s.history.record_fault(push.reader)
        s.dropped_write = True
        failed = Push(reader=push.reader, transfer=Transfer.ERR)
        s.pushes[r], s.refuses_post = failed if REFUSES_FAILED_WRITES else Push(), False
    else:
        say(
            _P,
            f"posts the write of {NAMES[r]}'s block into {NAMES[push.reader]}'s on D",
            at=PUSH_WORKER._xfer_blocks,
            to="nixl",
        )
        push.queued, push.transfer = Queued.NOWHERE, Transfer.PROC
