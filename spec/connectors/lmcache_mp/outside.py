"""What lockstep compares with the real engine and server, and the phases that the tours cover."""

from enum import Enum, auto

from model import view
from spec.connectors.lmcache_mp.connector import ENGINE
from spec.connectors.lmcache_mp.state import Future, Kind, Lookup, State
from spec.frame.outside import View, engine_view
from spec.frame.sizes import NAMES
from spec.vllm.engine import Status


@view
def engine_and_server(s: State) -> View:
    messages = [each for each in [*s.from_scheduler, *s.from_worker] if each.kind is not Kind.NONE]
    return engine_view(s, ENGINE) | {
        "network.in_flight": sorted(f"{m.kind.name} {NAMES[m.request]}" for m in messages),
        "server.chunks": sum(chunk.is_stored for chunk in s.server.chunks),
        "server.locked_chunks": sum(chunk.readers > 0 for chunk in s.server.chunks),
        "server.prefetch_jobs": sum(job is not Lookup.NONE for job in s.server.jobs),
        "server.sessions": sum(session is not Lookup.NONE for session in s.server.sessions),
    }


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
