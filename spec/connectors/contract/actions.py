"""What can happen next: the clients, the busy loops, the transfers and the clock."""

from model import STRONG, WEAK, action, choose, cover, drive, initial, require, say
from spec.connectors.contract import transfers
from spec.connectors.contract.connector import CONSUMER, PRODUCER, ROLES
from spec.connectors.contract.phases import phase_of, phases
from spec.connectors.contract.protocol import PROTOCOL
from spec.connectors.contract.settings import (
    BLOCKING_SAVES,
    BREAKS,
    LOADS,
    PAIR,
    SYNC_LOADS_FAIL,
    WARM,
)
from spec.connectors.contract.state import Copy, Hold, State
from spec.frame import router
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.protocol import is_up
from spec.frame.router import Stage
from spec.frame.sizes import BLOCKS, IDS, MAX_TOKENS, NAMES
from spec.frame.steps import declare_steps
from spec.vllm import engine_core, scheduler
from spec.vllm.components import ITS_WORKER
from spec.vllm.engine import Status


@initial
def start(s: State) -> None:
    """Any kind of connector. A cache may have any of the prompts already."""
    for engine in s.engines:
        engine.pool.fill(BLOCKS)
    policy = {"failure_policy": "recompute"} if RECOMPUTES else {}
    drive("start", pair=PAIR, loads=LOADS, room=BLOCKS, decode_tokens=MAX_TOKENS, **policy)
    s.traits.answers_late = choose((False, True))
    s.traits.saves_in_background = not PAIR and (not BLOCKING_SAVES or choose((True, False)))
    for r in IDS:
        if WARM and not PAIR and choose((False, True)):
            drive("warm_up", NAMES[r])
            say("cache", f"has {NAMES[r]}'s prompt")
            s.entries[r].is_stored = True


def _from_outside(s: State) -> None:
    """A real connector may take more steps than this one to bring the requests as far."""
    require(is_up(s))
    if s.routes[0].stage is not Stage.UNSENT:
        drive("catch_up", **phases(s))


# The clients


@action(r=IDS)
def router_submits(s: State, r: int) -> None:
    _from_outside(s)
    if PAIR:
        router.submit(s, PRODUCER, r)
        return
    require(s.routes[r].stage is Stage.UNSENT)
    require(r == 0 or s.routes[r - 1].stage is not Stage.UNSENT)
    s.routes[r].stage = Stage.AT_DECODE
    router.send(s, CONSUMER, r)


@action(r=IDS, fairness=WEAK)
def router_hands_off(s: State, r: int) -> None:
    require(PAIR)
    _from_outside(s)
    router.hand_off(s, CONSUMER, r)


@action(r=IDS)
def client_leaves(s: State, r: int) -> None:
    _from_outside(s)
    if PAIR and s.routes[r].stage is not Stage.AT_DECODE:
        require(not s.engines[-1].aborts_queue[r])
        cover("abort on P", phase_of(s, r))
        if s.routes[r].stage is Stage.HAS_PARAMS:
            s.history.record_fault(r)  # No connector can know that the answer was dropped.
        router.abort_on_prefill(s, PRODUCER, r)
    else:
        cover("abort", phase_of(s, r))
        router.abort_on_decode(s, CONSUMER, r)


@action(r=IDS if PAIR and not router.STREAMS else (), fairness=STRONG)
def decode_rejects(s: State, r: int) -> None:
    """D's connector sees the same parameters end again. The request's own end has seen to P."""
    _from_outside(s)
    cover("the rejection", s.tasks[r].load)
    router.reject_after_end(s, CONSUMER, r)


@action
def other_requests_come(s: State) -> None:
    _from_outside(s)
    require(s.routes[0].stage is not Stage.UNSENT and not ROLES[0].engine(s).has_other_traffic)
    engine_core.admit_other_traffic(s, ROLES[0])


@action
def all_are_preempted(s: State) -> None:
    require(MAX_TOKENS > 1)
    _from_outside(s)
    engine = s.engines[0]
    require(not engine.in_forward_pass and not engine.has_other_traffic)
    require(any(request.status is Status.RUNNING for request in engine.requests))
    drive("engine.preempt")
    scheduler.preempt_running(s, CONSUMER)


declare_steps(PROTOCOL)


# The transfers. Nothing bounds how long one takes.


@action(r=IDS, fairness=WEAK)
def load_ends(s: State, r: int) -> None:
    _from_outside(s)
    require(s.tasks[r].load is Copy.UNDER_WAY)
    drive("transfers.finish", NAMES[r])
    transfers.load(s, r)


@action(r=IDS)
def load_fails(s: State, r: int) -> None:
    require(LOADS == "async")
    _from_outside(s)
    require(s.tasks[r].load is Copy.UNDER_WAY)
    cover("a failed load", phase_of(s, r))
    drive("transfers.fail", NAMES[r])
    transfers.fail(s, r)


@action(r=IDS if SYNC_LOADS_FAIL else ())
def sync_load_fails(s: State, r: int) -> None:
    """A step in which the load of this request fails."""
    _from_outside(s)
    require(not s.engines[0].in_forward_pass)
    cover("a failed synchronous load", phase_of(s, r))
    drive("transfers.fail_next_load", NAMES[r])
    s.failing_load = r
    PROTOCOL.begin_step(s, CONSUMER)
    require(s.failing_load is None)


@action(r=IDS, fairness=WEAK)
def save_ends(s: State, r: int) -> None:
    require(not PAIR)
    _from_outside(s)
    require(s.tasks[r].source is not None)
    drive("transfers.finish", NAMES[r])
    transfers.save(s, r)


@action(r=IDS, fairness=WEAK)
def hold_expires(s: State, r: int) -> None:
    """How a hold outlasts a slow reader is each connector's business, so here it always does."""
    require(PAIR and not BREAKS["hold-expires"])
    if PAIR:
        _from_outside(s)
        require(s.holds[r] is Hold.HELD)
        require(s.tasks[r].load is not Copy.UNDER_WAY)
        require(not any(_is_wanted(s, other) for other in IDS))  # Time passes for them all.
        drive("pass_timeouts")
        say("P", f"gives up waiting for {NAMES[r]}'s reader", by=ITS_WORKER)
        s.holds[r] = Hold.RELEASED


def _is_wanted(s: State, r: int) -> bool:
    is_coming = s.routes[r].stage is Stage.HAS_PARAMS or s.engines[0].requests[r].is_live
    return s.holds[r] is Hold.HELD and is_coming
