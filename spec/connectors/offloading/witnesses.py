"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.offloading.protocol import State
from spec.connectors.offloading.state import Presence, Stage
from spec.frame.sizes import IDS, prompt_of
from spec.vllm import scheduler
from spec.vllm.engine import Status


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


@sometimes
def ChunkIsQuarantined(s: State) -> bool:
    return s.offloading.quarantined > 0


@sometimes
def DrainWakesTheEngine(s: State) -> bool:
    return s.offloading.retries_drains and not scheduler.has_requests(s.engine)


# The windows of findings. The rig recognises the same ones from outside events.


@sometimes
def PreemptedUnderStore(s: State) -> bool:
    return s.offloading.preempted_under_store


@sometimes
def ZeroingUnderStore(s: State) -> bool:
    return s.offloading.zeroing_under_store


@sometimes
def AbortWhileLoading(s: State) -> bool:
    return any(
        s.offloading.jobs[r].is_load and (s.engine.aborts_queue[r] or not request.is_live)
        for r, request in enumerate(s.engine.requests)
    )


@sometimes
def AbortAfterLoad(s: State) -> bool:
    return s.engine.keeps_stale_report or any(
        s.engine.aborts_queue[r] and s.engine.requests[r].finished_recving for r in IDS
    )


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


@sometimes
def ResetRequestHasCompany(s: State) -> bool:
    queued = [each.is_live and each.status is not Status.RUNNING for each in s.engine.requests]
    is_resumed = any(queued[r] and s.engine.requests[r].num_output_tokens > 0 for r in IDS)
    return s.has_preempted and is_resumed and sum(queued) > 1
