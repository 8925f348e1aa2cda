"""Where a request is on D, and which child serves it. Tours cover each event at each phase."""

from enum import Enum, auto

from spec.connectors.multi.state import Child, State
from spec.connectors.offloading.state import Presence
from spec.vllm.engine import Status


class Phase(Enum):
    ABSENT = auto()
    QUEUED = auto()
    READING = auto()
    READING_WHAT_THE_TIER_HAS = auto()
    LOADING_FROM_THE_TIER = auto()
    LOADED = auto()
    RUNNING = auto()
    ENDED_WHILE_LOADING = auto()


def phase_of(s: State, r: int) -> Phase:
    request = s.decode.requests[r]
    if request.status is Status.UNKNOWN:
        return Phase.ABSENT
    if request.status is Status.WAITING:
        return Phase.QUEUED
    if request.status is Status.RUNNING:
        return Phase.RUNNING
    if request.status is Status.FINISHED:
        return Phase.ENDED_WHILE_LOADING
    if request.finished_recving:
        return Phase.LOADED
    if s.chosen[r] is Child.OFFLOADING:
        return Phase.LOADING_FROM_THE_TIER
    both_hit = s.offloading.tier[r].presence is Presence.READY
    return Phase.READING_WHAT_THE_TIER_HAS if both_hit else Phase.READING
