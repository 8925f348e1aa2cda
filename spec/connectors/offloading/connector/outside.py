"""What lockstep can see of the copier and the tier, and the phases that the tours cover."""

from enum import Enum, auto

from spec.connectors.offloading.connector.state import Offloads, Stage
from spec.frame.outside import View
from spec.frame.sizes import NAMES
from spec.vllm.engine import Engine, Status


def copier_view(s: Offloads) -> View:
    return {
        "copier.jobs": sorted(
            f"{'store' if job.is_store else 'load'} {NAMES[r]}"
            for r, job in enumerate(s.offloading.jobs)
            if job.stage is Stage.SUBMITTED
        ),
        "tier.busy_chunks": sum(chunk.is_busy for chunk in s.offloading.tier),
    }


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
