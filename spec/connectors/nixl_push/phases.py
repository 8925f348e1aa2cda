"""Where a request is in its life. Tours cover each abort, failure and expiry at each phase."""

from enum import Enum, auto

from spec.connectors.nixl_push.state import Queued, State, Transfer
from spec.frame.router import Stage
from spec.vllm.engine import Status


class Phase(Enum):
    QUEUED_ON_P = auto()
    RUNNING_ON_P = auto()
    WITH_THE_ROUTER = auto()
    QUEUED_ON_D = auto()
    REGISTERING = auto()
    REGISTRATION_SENT = auto()
    AWAITING_THE_HANDSHAKE_OF_P = auto()
    BEING_WRITTEN = auto()
    WRITTEN_BUT_UNREPORTED = auto()
    LOADED = auto()
    RUNNING_ON_D = auto()
    ENDED = auto()


def phase_of(s: State, r: int) -> Phase:
    on_p, on_d = s.prefill.requests[r], s.decode.requests[r]
    if on_p.is_live:
        return Phase.QUEUED_ON_P if on_p.status is Status.WAITING else Phase.RUNNING_ON_P
    if s.routes[r].stage is Stage.HAS_PARAMS:
        return Phase.WITH_THE_ROUTER
    if on_d.status is Status.WAITING:
        return Phase.QUEUED_ON_D
    if on_d.status is Status.RUNNING:
        return Phase.RUNNING_ON_D
    if on_d.finished_recving:
        return Phase.LOADED
    return _phase_of_load(s, r) if on_d.awaits_recving else Phase.ENDED


def _phase_of_load(s: State, r: int) -> Phase:
    if s.loads[r].registration is not None or s.loads[r].has_failed:
        return Phase.REGISTERING
    if is_registration_sent(s, r):
        return Phase.REGISTRATION_SENT
    if s.pushes[r].queued in (Queued.BEHIND_HANDSHAKE, Queued.DEFERRED):
        return Phase.AWAITING_THE_HANDSHAKE_OF_P
    is_writing = s.pushes[r].transfer is Transfer.PROC
    return Phase.BEING_WRITTEN if is_writing else Phase.WRITTEN_BUT_UNREPORTED


def is_registration_sent(s: State, r: int) -> bool:
    """Whether D has sent the registration and P has yet to pair it."""
    places = s.in_flight[r].registration, s.unread[r].registration, s.holds[r].registration
    return any(block is not None for block in places)
