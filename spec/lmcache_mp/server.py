"""lmcache/v1/multiprocess/modules: the server, with memory enough and no second tier.

It has one thread for each kind of connection, so each half's messages keep their order. A reply
reaches its sender as the message is handled.
"""

from model import say
from spec.lmcache_mp.settings import BLOCKING_LOOKUP, BLOCKING_TRANSFERS, FREE_FOLLOWS_SESSION
from spec.lmcache_mp.state import Future, Kind, Lookup, Message, State
from spec.sizes import NAMES, prompt_of


def _tell(text: str, engine_waits: bool) -> None:
    """What the engine blocks on belongs to its own line of the trace."""
    if engine_waits:
        say("engine", f"the server {text}")
    else:
        say("server", text)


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
        say("server", f"replies for {NAMES[r]}")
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
    does = f"read-locks {NAMES[r]}'s chunk" if chunk.is_stored else f"misses {NAMES[r]}"
    _tell(does, BLOCKING_LOOKUP)
    chunk.readers += int(chunk.is_stored)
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
        say("server", f"frees a read lock for {NAMES[r]}")
        _unlock(s, r)


def _end_session(s: State, r: int) -> None:
    """It unlocks nothing, and removes no job."""
    has_job = s.server.jobs[r] is not Lookup.NONE
    say("server", f"ends {NAMES[r]}'s session" + ", but keeps its prefetch job" * has_job)
    s.server.sessions[r] = Lookup.NONE


def retrieve(s: State, r: int) -> None:
    """unsafe_read takes a chunk that anyone has locked, and no other."""
    chunk, block = s.server.chunks[prompt_of(r)], _begin_transfer(s, r)
    if chunk.readers:
        dangling = s.engine.requests[r].block != block
        _tell(f"loads {NAMES[r]}" + " into the block that it lost" * dangling, BLOCKING_TRANSFERS)
        s.history.use_after_free |= dangling
        s.engine.pool.blocks[block] = chunk.contents
        s.transfers[r].retrieve = Future.DONE
    else:
        _tell(f"fails the load of {NAMES[r]}: its chunk is not locked", BLOCKING_TRANSFERS)
        s.transfers[r].retrieve = Future.FAILED
    _unlock(s, r)


def store(s: State, r: int) -> None:
    chunk, block = s.server.chunks[prompt_of(r)], _begin_transfer(s, r)
    if not chunk.is_stored:
        is_right = s.engine.pool.blocks[block].kv == prompt_of(r)
        what = NAMES[r] if is_right else f"another request's KV under {NAMES[r]}'s key"
        _tell(f"stores {what}", BLOCKING_TRANSFERS)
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
