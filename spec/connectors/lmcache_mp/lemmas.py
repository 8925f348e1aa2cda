"""What a proof needs to know of counts and ids. They are proved too, never assumed."""

from model import lemma
from spec.connectors.lmcache_mp.state import Future, Kind, Lookup, Message, State
from spec.frame.sizes import BLOCKS, IDS, REQUESTS, prompt_of
from spec.vllm.block_pool import Block
from spec.vllm.engine import Status
from spec.vllm.lemmas import blocks_have_one_place, has_own_kv, implies, queue_holds_the_waiting


@lemma
def EngineIsInOrder(s: State) -> bool:
    return queue_holds_the_waiting(s.engine) and blocks_have_one_place(s.engine, BLOCKS)


@lemma
def ConnectionsAreQueues(s: State) -> bool:
    lookups = (Kind.LOOKUP, Kind.QUERY_PREFETCH_STATUS, Kind.END_SESSION)
    return (
        _is_queue_of(s.from_scheduler, lookups)
        and _is_queue_of(s.from_worker, (Kind.RETRIEVE, Kind.STORE))
        and all(each.kind is Kind.NONE for each in s.from_scheduler[2 * len(IDS) :])
    )


@lemma(r=IDS)
def MessagesMatchWhatIsPending(s: State, r: int) -> bool:
    asks, transfers = s.from_scheduler[: 2 * len(IDS)], s.transfers[r]
    queries = _count(asks, Kind.QUERY_PREFETCH_STATUS, r)
    is_over = r < s.submitted and not s.engine.requests[r].is_live
    return (
        _count(asks, Kind.LOOKUP, r) + queries == (s.trackers[r].lookup is Lookup.PENDING)
        and queries == (s.server.jobs[r] is not Lookup.NONE)
        and _count(asks, Kind.END_SESSION, r) <= is_over
        and _count(s.from_worker, Kind.RETRIEVE, r) == (transfers.retrieve is Future.PENDING)
        and _count(s.from_worker, Kind.STORE, r) == (transfers.store is Future.PENDING)
    )


@lemma(prompt=REQUESTS)
def EachHitHoldsOneLock(s: State, prompt: int) -> bool:
    return s.server.chunks[prompt].readers == sum(
        Lookup.HIT in (s.server.jobs[r], s.trackers[r].lookup)
        or s.transfers[r].retrieve is Future.PENDING
        for r in IDS
        if prompt_of(r) == prompt
    )


@lemma(r=IDS)
def BlocksHoldTheirOwnKV(s: State, r: int) -> bool:
    request, transfers = s.engine.requests[r], s.transfers[r]
    chunk = s.server.chunks[prompt_of(r)]
    is_needed = (
        request.status is Status.RUNNING
        or transfers.store is Future.PENDING
        or transfers.retrieve is Future.DONE
        or s.engine.output[r].finished_recving
        or request.finished_recving
    )
    return (
        implies(is_needed, has_own_kv(s.engine, r))
        and implies(transfers.block is not None, transfers.block == request.block)
        and implies(chunk.is_stored, chunk.contents == Block(kv=prompt_of(r)))
    )


def _is_queue_of(connection: list[Message], kinds: tuple[Kind, ...]) -> bool:
    return all(each.kind in kinds or each == Message() for each in connection) and all(
        implies(connection[i - 1].kind is Kind.NONE, connection[i].kind is Kind.NONE)
        for i in range(1, len(connection))
    )


def _count(messages: list[Message], kind: Kind, r: int) -> int:
    return sum(each.kind is kind and each.request == r for each in messages)
