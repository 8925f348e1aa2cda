"""The four properties that the frame lacks, and the situations that a check must reach."""

from model import LeadsTo, invariant, liveness, sometimes, terminal
from spec.connectors.lmcache_mp.actions import locks_expire
from spec.connectors.lmcache_mp.state import Future, Kind, Lookup, State, Tracker, Transfers, Window
from spec.frame import progress
from spec.frame.sizes import IDS
from spec.vllm import scheduler
from spec.vllm.engine import Status


@invariant
def CleanAtRest(s: State) -> bool:
    """A session is neither a lock nor a job: it pins nothing, and the server sweeps old ones.

    A retrieve that has ended is exempt: the next step, whenever it comes, reports it.
    """
    if s.history.crashed or not _is_at_rest(s):
        return True
    return (
        all(tracker == Tracker() for tracker in s.trackers)
        and all(each == Transfers(retrieve=each.retrieve) for each in s.transfers)
        and all(job is Lookup.NONE for job in s.server.jobs)
        and not any(chunk.readers for chunk in s.server.chunks)
    )


@liveness(r=IDS)
def BlocksFreed(s: State, r: int) -> LeadsTo:
    return progress.blocks_freed(s, s.engine.requests[r])


@liveness(r=IDS, unfair=[locks_expire])
def FreedWithoutTimeout(s: State, r: int) -> LeadsTo:
    return progress.freed_without_timeout(s, s.engine.requests[r])


@liveness(r=IDS)
def RequestEnds(s: State, r: int) -> LeadsTo:
    return progress.request_ends(s, s.engine.requests[r])


def _is_at_rest(s: State) -> bool:
    is_quiet = s.from_scheduler[0].kind is Kind.NONE and s.from_worker[0].kind is Kind.NONE
    return is_quiet and not s.engine.in_forward_pass and not scheduler.has_requests(s.engine)


@terminal
def IsOver(s: State) -> bool:
    return s.history.crashed or _is_at_rest(s)


@sometimes
def DecodesFromLoadedKV(s: State) -> bool:
    return any(
        s.engine.requests[r].status is Status.RUNNING and s.trackers[r].answer is Lookup.HIT
        for r in IDS
    )


@sometimes
def HitWaitsForBlock(s: State) -> bool:
    return any(
        s.engine.requests[r].status is Status.WAITING and s.trackers[r].answer is Lookup.HIT
        for r in IDS
    )


@sometimes
def StoreHoldsBlock(s: State) -> bool:
    return any(each.is_finished and each.store is Future.PENDING for each in s.transfers)


@sometimes
def TwoReadersLockOneChunk(s: State) -> bool:
    return any(chunk.readers > 1 for chunk in s.server.chunks)


@sometimes
def StoreReopensSession(s: State) -> bool:
    return _is_at_rest(s) and any(session is not Lookup.NONE for session in s.server.sessions)


# The windows of findings. The rig tells the same ones from outside events.


@sometimes
def AbortBeforeAnswer(s: State) -> bool:
    return s.last_abort is Window.BEFORE_ANSWER


@sometimes
def AbortAfterAnswer(s: State) -> bool:
    return s.last_abort is Window.AFTER_ANSWER


@sometimes
def AbortDuringLoad(s: State) -> bool:
    return s.last_abort is Window.DURING_LOAD


@sometimes
def LockExpiresBeforeLoad(s: State) -> bool:
    return s.expired_before_load
