"""Where a request is in its life. The tours cover each abort and expiry in each phase."""

from enum import Enum, auto

from spec.connectors.lmcache_mp.state import Future, Lookup, State
from spec.vllm.engine import Status


class Phase(Enum):
    QUEUED = auto()
    AWAITING_ITS_LOOKUP = auto()
    AFTER_A_MISS = auto()
    AFTER_A_HIT = auto()
    LOADING = auto()
    LOADED = auto()
    RUNNING = auto()
    STORING = auto()
    FINISHED = auto()


def phase_of(s: State, r: int) -> Phase:
    request, answer = s.engine.requests[r], s.trackers[r].answer
    if request.status is Status.WAITING:
        if answer is Lookup.NONE:
            return Phase.QUEUED
        if answer is Lookup.PENDING:
            return Phase.AWAITING_ITS_LOOKUP
        return Phase.AFTER_A_HIT if answer is Lookup.HIT else Phase.AFTER_A_MISS
    if request.status is Status.WAITING_FOR_REMOTE_KVS:
        return Phase.LOADING if request.awaits_recving else Phase.LOADED
    if request.status is Status.RUNNING:
        return Phase.STORING if s.transfers[r].store is Future.PENDING else Phase.RUNNING
    return Phase.FINISHED
