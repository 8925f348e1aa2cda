"""What can happen next: the clients, the busy loop, the server and the clock."""

from model import WEAK, action, choose, cover, drive, elapse, initial, require, say
from spec.connectors.lmcache_mp import server
from spec.connectors.lmcache_mp.connector import ENGINE
from spec.connectors.lmcache_mp.phases import phase_of
from spec.connectors.lmcache_mp.protocol import PROTOCOL
from spec.connectors.lmcache_mp.settings import (
    FINISH_DROPS_LOOKUP,
    LOADS_BEFORE_EXPIRY,
    NO_ABORT_AFTER_ANSWER,
    NO_ABORT_BEFORE_ANSWER,
    NO_ABORT_DURING_LOAD,
)
from spec.connectors.lmcache_mp.state import LOCK_TTL_SECONDS, Future, Kind, Lookup, State, Window
from spec.frame import router
from spec.frame.failure_policy import FAILURE_POLICY
from spec.frame.protocol import is_up
from spec.frame.sizes import BLOCKS, IDS, MAX_TOKENS, NAMES, REQUESTS
from spec.frame.steps import declare_steps
from spec.vllm.block_pool import Block
from spec.vllm.engine import Status

_TOKENS = {"decode_tokens": MAX_TOKENS} if MAX_TOKENS > 1 else {}


@initial
def start(s: State) -> None:
    """The engine is idle. The server may have any of the prompts already."""
    s.engine.pool.fill(BLOCKS)
    drive(
        "start",
        blocks=BLOCKS,
        failure_policy=FAILURE_POLICY,
        short_ttl=not LOADS_BEFORE_EXPIRY,
        **_TOKENS,
    )
    for prompt in REQUESTS:
        if choose((False, True)):
            drive("warm_up", NAMES[prompt])
            s.server.chunks[prompt].is_stored = True
            s.server.chunks[prompt].contents = Block(kv=prompt)


def _window(s: State, r: int) -> Window:
    request, answer = s.engine.requests[r], s.trackers[r].answer
    if request.status is Status.WAITING and answer is not Lookup.NONE:
        # A miss locks nothing, and leaves no job once the query for it has been sent.
        if FINISH_DROPS_LOOKUP and Lookup.MISS in (s.server.jobs[r], s.server.sessions[r]):
            return Window.NONE
        return Window.BEFORE_ANSWER if answer is Lookup.PENDING else Window.AFTER_ANSWER
    return Window.DURING_LOAD if request.awaits_recving else Window.NONE


# The clients


@action(r=IDS)
def router_submits(s: State, r: int) -> None:
    """Requests are alike, so they come in the order of their names."""
    require(is_up(s) and s.submitted == r)
    s.submitted += 1
    router.send(s, ENGINE, r)


@action(r=IDS)
def client_leaves(s: State, r: int) -> None:
    require(is_up(s) and s.engine.requests[r].is_live)
    require(not s.engine.aborts_queue[r])
    window = _window(s, r)
    require(not (NO_ABORT_BEFORE_ANSWER and window is Window.BEFORE_ANSWER))
    require(not (NO_ABORT_AFTER_ANSWER and window is Window.AFTER_ANSWER))
    require(not (NO_ABORT_DURING_LOAD and window is Window.DURING_LOAD))
    cover("abort", phase_of(s, r))
    s.last_abort = window
    router.abort(s, ENGINE, r, names_engine=False)


declare_steps(PROTOCOL, of=ENGINE)


# The server. Handling several messages in one action adds no behaviour, and keeps traces short.


@action(fairness=WEAK)
def server_answers_scheduler(s: State) -> None:
    require(is_up(s) and s.from_scheduler[0].kind is not Kind.NONE)
    kind, r = Kind.NONE, 0
    for _ in range(choose((1, 2 * len(IDS)))):
        if s.from_scheduler[0].kind is not Kind.NONE:
            kind, r = s.from_scheduler[0].kind, s.from_scheduler[0].request
            server.handle_scheduler_message(s)
    drive("server.handle", kind.name, NAMES[r])


@action(fairness=WEAK)
def server_answers_worker(s: State) -> None:
    message = s.from_worker[0]
    require(is_up(s) and message.kind is not Kind.NONE)
    drive("server.handle", message.kind.name, NAMES[message.request])
    server.handle_worker_message(s)


# The clock


@action(fairness=WEAK)
def locks_expire(s: State) -> None:
    """A whole TTL passes with no lookup. That is a fault for each live request."""
    require(is_up(s) and any(chunk.readers for chunk in s.server.chunks))
    is_needed = any(_needs_lock(s, r) for r in IDS)
    require(not (LOADS_BEFORE_EXPIRY and is_needed))
    for r in IDS:
        s.history.record_fault(r, s.engine.requests[r].is_live)
        if _needs_lock(s, r):
            cover("the lock expires", phase_of(s, r))
    drive("server.let_locks_expire")
    elapse(LOCK_TTL_SECONDS)
    say("server", "lets the read locks expire")
    for chunk in s.server.chunks:
        chunk.readers = 0
    s.expired_before_load |= is_needed


def _needs_lock(s: State, r: int) -> bool:
    is_hit = Lookup.HIT in (s.server.jobs[r], s.server.sessions[r])
    is_waiting = s.engine.requests[r].status is Status.WAITING
    return (is_hit and is_waiting) or s.transfers[r].retrieve is Future.PENDING
