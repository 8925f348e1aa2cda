"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.lmcache_mp.protocol import PROTOCOL
from spec.connectors.lmcache_mp.state import Future, Lookup, State, Window
from spec.frame.properties import is_at_rest
from spec.frame.sizes import IDS
from spec.vllm.engine import Status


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
    return is_at_rest(s, PROTOCOL) and any(
        session is not Lookup.NONE for session in s.server.sessions
    )


# The windows of findings. The rig recognises the same ones from outside events.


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
