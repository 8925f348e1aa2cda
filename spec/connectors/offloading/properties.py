"""The four properties that the frame lacks, the view, and what a check must reach."""

from model import LeadsTo, invariant, liveness, sometimes, terminal, view
from spec.connectors.offloading.connector import steps
from spec.connectors.offloading.connector.outside import copier_view
from spec.connectors.offloading.connector.state import Presence, Stage
from spec.connectors.offloading.state import ENGINE, State
from spec.frame import progress
from spec.frame.outside import View, engine_view
from spec.frame.sizes import IDS, prompt_of
from spec.vllm.engine import Status


@view
def engine_and_copier(s: State) -> View:
    return engine_view(s, ENGINE) | copier_view(s)


@invariant
def CleanAtRest(s: State) -> bool:
    return s.history.crashed or not _is_at_rest(s) or s.offloading.is_clean


@liveness(r=IDS)
def BlocksFreed(s: State, r: int) -> LeadsTo:
    return progress.blocks_freed(s, s.engine.requests[r])


@liveness(r=IDS)
def FreedWithoutTimeout(s: State, r: int) -> LeadsTo:
    """This protocol has no timeout, so there is no clock to stop."""
    return progress.freed_without_timeout(s, s.engine.requests[r])


@liveness(r=IDS)
def RequestEnds(s: State, r: int) -> LeadsTo:
    return progress.request_ends(s, s.engine.requests[r])


def _is_at_rest(s: State) -> bool:
    return not s.engine.in_forward_pass and not steps.is_busy(s, ENGINE)


@terminal
def IsOver(s: State) -> bool:
    return s.history.crashed or _is_at_rest(s)


@sometimes
def LoadIsReported(s: State) -> bool:
    return any(each.finished_recving and not each.failed_recving for each in s.engine.requests)


@sometimes
def StoreOutlivesItsRequest(s: State) -> bool:
    return any(
        job.is_pending_store and s.engine.requests[r].status is Status.UNKNOWN
        for r, job in enumerate(s.offloading.jobs)
    )


@sometimes
def StoreBeginsAfterTheFinish(s: State) -> bool:
    """The tier had no room while the request ran."""
    return any(
        job.stage is Stage.UNSUBMITTED and tracker.is_finished and tracker.block is None
        for job, tracker in zip(s.offloading.jobs, s.offloading.trackers, strict=True)
    )


@sometimes
def LoadTakesTheBlockOfAStore(s: State) -> bool:
    return s.offloading.load_under_store


@sometimes
def TwoLoadsPinOneChunk(s: State) -> bool:
    return any(chunk.readers > 1 for chunk in s.offloading.tier)


@sometimes
def PreemptedRequestLoads(s: State) -> bool:
    return any(each.awaits_recving and each.num_output_tokens > 0 for each in s.engine.requests)


@sometimes
def RecomputesFailedLoad(s: State) -> bool:
    return any(
        s.offloading.trackers[r].load_failed and s.engine.requests[r].status is Status.RUNNING
        for r in IDS
    )


# The windows of findings. The rig tells the same ones from outside events.


@sometimes
def PreemptedUnderStore(s: State) -> bool:
    return s.offloading.preempted_under_store


@sometimes
def ResetOfOffloaded(s: State) -> bool:
    return any(
        s.offloading.trackers[r].is_preempted
        and s.offloading.tier[prompt_of(r)].presence is Presence.READY
        for r in IDS
    )


@sometimes
def LoadOvertakesALookup(s: State) -> bool:
    return any(tracker.has_overtaken for tracker in s.offloading.trackers)
