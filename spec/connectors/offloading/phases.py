"""Where a request is in its life. The tours cover each event in each phase."""

from enum import Enum, auto

from spec.connectors.offloading.state import Offloads
from spec.vllm.engine import Engine, Status


class Phase(Enum):
    QUEUED = auto()
    PREEMPTED = auto()
    LOADING = auto()
    LOADED = auto()
    RUNNING = auto()
    STORING = auto()
    ENDED_WHILE_LOADING = auto()
    ENDED = auto()


def phase_of(s: Offloads, engine: Engine, r: int) -> Phase:
    request = engine.requests[r]
    if request.status is Status.WAITING:
        return Phase.PREEMPTED if request.num_output_tokens else Phase.QUEUED
    if request.status is Status.WAITING_FOR_REMOTE_KVS:
        return Phase.LOADING if request.awaits_recving else Phase.LOADED
    if request.status is Status.RUNNING:
        return Phase.STORING if s.offloading.jobs[r].is_pending_store else Phase.RUNNING
    return Phase.ENDED_WHILE_LOADING if request.awaits_recving else Phase.ENDED
