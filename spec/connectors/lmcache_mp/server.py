"""lmcache/v1/multiprocess/modules: the server, with memory enough and no second tier.

It has one thread for each kind of connection, so each half's messages keep their order. A reply
reaches its sender as the message is handled.
"""

from model import say
from spec.connectors.lmcache_mp.components import LOOKUPS, TRANSFERS
from spec.connectors.lmcache_mp.settings import (
    BLOCKING_LOOKUP,
    BLOCKING_TRANSFERS,
    FREE_FOLLOWS_SESSION,
    LOAD_UNLOCKS,
    LOOKUP_LOCKS,
)
from spec.connectors.lmcache_mp.state import Future, Kind, Lookup, Message, State
from spec.frame.sizes import NAMES, prompt_of

# What the engine blocks on appears in the engine's own line of a trace.
_LOOKER, _LOOKS = ("engine", "the server ") if BLOCKING_LOOKUP else ("server", "")
_COPIER, _COPIES = ("engine", "the server ") if BLOCKING_TRANSFERS else ("server", "")


def send(connection: list[Message], kind: Kind, r: int) -> None:
    connection[sum(each.kind is not Kind.NONE for each in connection)] = Message(
        kind=kind, request=r
    )


def _receive(connection: list[Message]) -> None:
    for place in range(len(connection) - 1):
        connection[place] = connection[place + 1]
    connection[-1] = Message()


def handle_scheduler_message(s: State) -> None:
    kind, r = s.from_scheduler[0].kind, s.from_scheduler[0].request
    _receive(s.from_scheduler)
    is_awaited = s.trackers[r].lookup is Lookup.PENDING  # LookupState.close ignores replies
    if kind is Kind.LOOKUP:
        lookup(s, r)
        if is_awaited:
            send(s.from_scheduler, Kind.QUERY_PREFETCH_STATUS, r)  # on_lookup_finished
    elif kind is Kind.QUERY_PREFETCH_STATUS:
        say(
            "server",
            f"replies for {NAMES[r]}",
            at=LOOKUPS.query_prefetch_status,
            to="engine scheduler",
        )
        answer = query_prefetch_status(s, r)
        if is_awaited:
            s.trackers[r].lookup = answer
    elif kind is Kind.FREE_LOOKUP_LOCKS:
        _free_lookup_locks(s, r)
    elif kind is Kind.END_SESSION:
        _end_session(s, r)


def handle_worker_message(s: State) -> None:
    kind, r = s.from_worker[0].kind, s.from_worker[0].request
    _receive(s.from_worker)
    if kind is Kind.RETRIEVE:
        retrieve(s, r)
    elif kind is Kind.STORE:
        store(s, r)


def lookup(s: State, r: int) -> None:
    """It leaves a job, which only a query removes."""
    chunk = s.server.chunks[prompt_of(r)]
    if chunk.is_stored:
        say(_LOOKER, f"{_LOOKS}read-locks {NAMES[r]}'s chunk", at=LOOKUPS.lookup)
        chunk.readers += int(LOOKUP_LOCKS)
    else:
        say(_LOOKER, f"{_LOOKS}misses {NAMES[r]}", at=LOOKUPS.lookup)
    s.server.jobs[r] = Lookup.HIT if chunk.is_stored else Lookup.MISS
    s.server.sessions[r] = Lookup.PENDING


def query_prefetch_status(s: State, r: int) -> Lookup:
    s.server.sessions[r] = s.server.jobs[r]
    s.server.jobs[r] = Lookup.NONE
    return s.server.sessions[r]


def _free_lookup_locks(s: State, r: int) -> None:
    if FREE_FOLLOWS_SESSION and s.server.jobs[r] is not Lookup.NONE:
        query_prefetch_status(s, r)
    if not FREE_FOLLOWS_SESSION or s.server.sessions[r] is Lookup.HIT:
        say("server", f"frees a read lock for {NAMES[r]}", at=LOOKUPS.free_lookup_locks)
        _unlock(s, r)


def _end_session(s: State, r: int) -> None:
    """It unlocks nothing, and removes no job."""
    has_job = s.server.jobs[r] is not Lookup.NONE
    say(
        "server",
        f"ends {NAMES[r]}'s session" + ", but keeps its prefetch job" * has_job,
        at=LOOKUPS.end_session,
    )
    s.server.sessions[r] = Lookup.NONE


def retrieve(s: State, r: int) -> None:
    """unsafe_read takes a chunk that anyone has locked, and no other."""
    chunk, block = s.server.chunks[prompt_of(r)], _begin_transfer(s, r)
    if chunk.readers:
        dangling = s.engine.requests[r].block != block
        say(
            _COPIER,
            f"{_COPIES}loads {NAMES[r]}" + " into the block that it lost" * dangling,
            at=TRANSFERS.retrieve,
            to="engine worker",
        )
        s.history.use_after_free |= dangling
        s.engine.pool.blocks[block] = chunk.contents
        s.transfers[r].retrieve = Future.DONE
    else:
        say(
            _COPIER,
            f"{_COPIES}fails the load of {NAMES[r]}: its chunk is not locked",
            at=TRANSFERS.retrieve,
            to="engine worker",
        )
        s.transfers[r].retrieve = Future.FAILED
    if LOAD_UNLOCKS:
        _unlock(s, r)


def store(s: State, r: int) -> None:
    chunk, block = s.server.chunks[prompt_of(r)], _begin_transfer(s, r)
    if not chunk.is_stored:
        is_right = s.engine.pool.blocks[block].kv == prompt_of(r)
        say(
            _COPIER,
            f"{_COPIES}stores " + "another request's KV as " * (not is_right) + NAMES[r],
            at=TRANSFERS.store,
            by="engine worker",
            to="server",
        )
        s.history.wrong_kv |= not is_right
        s.history.use_after_free |= s.engine.requests[r].block != block
        chunk.is_stored, chunk.contents = True, s.engine.pool.blocks[block]
    s.transfers[r].store = Future.DONE


def _begin_transfer(s: State, r: int) -> int:
    if s.server.sessions[r] is Lookup.NONE:
        s.server.sessions[r] = Lookup.PENDING  # resolve_obj_keys opens an ended one again
    block, s.transfers[r].block = s.transfers[r].block, None
    assert block is not None
    return block


def _unlock(s: State, r: int) -> None:
    chunk = s.server.chunks[prompt_of(r)]
    chunk.readers = max(chunk.readers - 1, 0)
