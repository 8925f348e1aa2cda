"""A pass of _push_writer_loop, on D and on P."""

from model import cover, say, signal
from spec.nixl_push import decode, prefill
from spec.nixl_push.decode import ensure_handshake
from spec.nixl_push.phases import phase_of
from spec.nixl_push.settings import REUSES_ID, TRACKS_PUSHES
from spec.nixl_push.state import Push, Queued, State, Transfer
from spec.sizes import NAMES, REQUESTS

_P, _D = "P writer", "D writer"


def has_work_on_decode(s: State) -> bool:
    has_registration = any(load.queued is Queued.IN_INBOX for load in s.loads)
    return s.d_worker.is_woken and (has_registration or decode.has_unread(s))


def has_work_on_prefill(s: State) -> bool:
    return prefill.writer_is_awake(s) and (
        prefill.has_unread(s)
        or any(push.queued in (Queued.IN_INBOX, Queued.DEFERRED) for push in s.pushes)
        or any(hold.evicts for hold in s.holds)
    )


def has_work(s: State) -> bool:
    return has_work_on_prefill(s) or has_work_on_decode(s)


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
        if s.unread[r].completion:
            say(_D, f"passes on the completion of {NAMES[r]}")
            s.unread[r].completion, s.forwarded[r].completion = False, True


def run_on_prefill(s: State) -> None:
    s.p_worker.is_woken = False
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


def _in_decodes_order(s: State) -> list[int]:
    """The order matters only between two registrations with one id."""
    if not REUSES_ID:
        return list(REQUESTS)
    return [int(s.b_is_ahead), int(not s.b_is_ahead), *REQUESTS[2:]]


def _match(s: State, r: int, reader: int) -> None:
    """By get_base_request_id: the client's id, without either engine's random suffix."""
    push, hold = s.pushes[r], s.holds[reader]
    has_same_id = r == reader or (REUSES_ID and r + reader == 1)
    if has_same_id and push.queued is Queued.UNMATCHED and hold.registration is not None:
        push.reader, push.target, hold.registration = reader, hold.registration, None
        _do_start_push_kv(s, r)


def _do_start_push_kv(s: State, r: int) -> None:
    push = s.pushes[r]
    assert push.reader is not None
    if TRACKS_PUSHES and not s.holds[r].to_process:
        say(_P, f"drops the write of {NAMES[r]}, which P has released")
        s.pushes[r] = Push()
    elif not ensure_handshake(s.p_worker, _P):
        push.queued = Queued.BEHIND_HANDSHAKE
    elif s.refuses_post:
        say(_P, f"logs that nixl has refused the write of {NAMES[r]}")
        s.pushes[r], s.refuses_post = Push(), False
    else:
        say(_P, f"posts the write of {NAMES[r]}'s block into {NAMES[push.reader]}'s on D")
        push.queued, push.transfer = Queued.NOWHERE, Transfer.PROC
