"""A pass of _push_writer_loop, on D and on P."""

from model import cover, say, signal
from spec.connectors.nixl_push import decode, prefill
from spec.connectors.nixl_push.decode import ensure_handshake
from spec.connectors.nixl_push.phases import phase_of
from spec.connectors.nixl_push.settings import (
    CANCELS,
    PAIRS_BY_PREFILL_ID,
    REFUSES,
    REFUSES_FAILED_WRITES,
    REUSES_ID,
    TRACKS_PUSHES,
)
from spec.connectors.nixl_push.state import Push, Queued, State, Transfer
from spec.frame.sizes import NAMES, REQUESTS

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


def has_word_to_send(s: State) -> bool:
    """A cancel or a refusal. The end of the handshake moves it on, with no step of an engine."""
    return any(load.cancel is Queued.BEHIND_HANDSHAKE for load in s.loads) or any(
        hold.refusal is Queued.BEHIND_HANDSHAKE for hold in s.holds
    )


def run_on_decode(s: State) -> None:
    s.d_worker.is_woken = False
    for r, load in enumerate(s.loads):
        if load.queued is Queued.IN_INBOX:
            if ensure_handshake(s.d_worker, _D):
                say(_D, f"sends P the registration of {NAMES[r]}")
                signal(f"decode registers {NAMES[r]}")
                s.in_flight[r].registration = load.registration
                load.queued, load.registration = Queued.NOWHERE, None
            else:
                load.queued = Queued.BEHIND_HANDSHAKE
        if CANCELS and load.cancel is Queued.IN_INBOX:
            _send_cancel(s, r)
        if REFUSES and s.unread[r].refusal:
            say(_D, f"reads the refusal of {NAMES[r]}")
            s.unread[r].refusal, load.has_failed = False, True
        if s.unread[r].completion:
            say(_D, f"passes on the completion of {NAMES[r]}")
            s.unread[r].completion, s.forwarded[r].completion = False, True


def _send_cancel(s: State, r: int) -> None:
    if ensure_handshake(s.d_worker, _D):
        say(_D, f"sends P a cancel of {NAMES[r]}")
        signal(f"decode cancels {NAMES[r]}")
        s.loads[r].cancel, s.in_flight[r].cancel = Queued.NOWHERE, True
    else:
        s.loads[r].cancel = Queued.BEHIND_HANDSHAKE


def _refuse(s: State, reader: int) -> None:
    """It promises D that nothing will be written for this registration."""
    if ensure_handshake(s.p_worker, _P):
        say(_P, f"sends D a refusal of {NAMES[reader]}")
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
            say(_P, f"takes {NAMES[r]}'s finished block")
            push.queued = Queued.UNMATCHED
            for reader in _in_decodes_order(s):
                _match(s, r, reader)
    for r, hold in enumerate(s.holds):
        # It looks for a registration too, but under P's id, which no registration has.
        if hold.evicts and s.pushes[r].queued is Queued.UNMATCHED:
            say(_P, f"forgets {NAMES[r]}'s block")
            s.pushes[r] = Push()
        hold.evicts = False
    for reader in _in_decodes_order(s):
        notifs = s.unread[reader]
        s.forwarded[reader].heartbeat |= notifs.heartbeat
        if notifs.registration is not None:
            cover("P reads the registration", phase_of(s, reader))
            say(_P, f"reads the registration of {NAMES[reader]}")
            s.holds[reader].registration = notifs.registration
            for r in REQUESTS:
                _match(s, r, reader)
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


def _match(s: State, r: int, reader: int) -> None:
    """By get_base_request_id: the client's id, without either engine's random suffix."""
    push, hold = s.pushes[r], s.holds[reader]
    has_same_id = r == reader or (REUSES_ID and not PAIRS_BY_PREFILL_ID and r + reader == 1)
    if has_same_id and push.queued is Queued.UNMATCHED and hold.registration is not None:
        push.reader, push.target, hold.registration = reader, hold.registration, None
        _do_start_push_kv(s, r)


def _do_start_push_kv(s: State, r: int) -> None:
    push = s.pushes[r]
    assert push.reader is not None
    if TRACKS_PUSHES and not s.holds[r].to_process:
        say(_P, f"drops the write of {NAMES[r]}, which P has released")
        if REFUSES:
            _refuse(s, push.reader)
        s.pushes[r] = Push()
    elif not ensure_handshake(s.p_worker, _P):
        push.queued = Queued.BEHIND_HANDSHAKE
    elif s.refuses_post:
        say(_P, f"logs that nixl has refused the write of {NAMES[r]}")
        failed = Push(reader=push.reader, transfer=Transfer.ERR)
        s.pushes[r], s.refuses_post = failed if REFUSES_FAILED_WRITES else Push(), False
    else:
        say(_P, f"posts the write of {NAMES[r]}'s block into {NAMES[push.reader]}'s on D")
        push.queued, push.transfer = Queued.NOWHERE, Transfer.PROC
