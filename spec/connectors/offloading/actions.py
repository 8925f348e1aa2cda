"""What can happen next: the clients, the busy loop, the copier and an operator."""

from model import WEAK, action, choose, cover, drive, initial, require, say
from spec.connectors.offloading import copier
from spec.connectors.offloading.phases import phase_of
from spec.connectors.offloading.protocol import ENGINE, PROTOCOL, State
from spec.connectors.offloading.settings import (
    STORE_TRIGGER,
    STORES_ON_PREEMPTION,
    TIER_CHUNKS,
    ZEROES_BLOCKS,
)
from spec.connectors.offloading.state import Chunk, Presence
from spec.connectors.offloading.witnesses import ResetRequestHasCompany
from spec.connectors.offloading.world import (
    NO_ABORT_WHILE_LOADING,
    NO_HIT_BEHIND_A_REPEAT,
    NO_RESET_OF_OFFLOADED,
    PREEMPTS,
    RESET_REQUEST_WAITS_ALONE,
)
from spec.frame import router
from spec.frame.failure_policy import FAILURE_POLICY
from spec.frame.protocol import is_up
from spec.frame.sizes import BLOCKS, IDS, MAX_TOKENS, NAMES, REQUESTS, prompt_of
from spec.frame.steps import declare_steps
from spec.vllm import scheduler
from spec.vllm.components import CORE
from spec.vllm.engine import Status
from spec.vllm.switches import NO_ABORT_AFTER_LOAD


@initial
def start(s: State) -> None:
    """The engine is idle. The tier may have any of the prompts already."""
    s.engine.pool.fill(BLOCKS)
    drive(
        "start",
        blocks=BLOCKS,
        tier_chunks=TIER_CHUNKS,
        decode_tokens=MAX_TOKENS,
        failure_policy=FAILURE_POLICY,
        **({"store_trigger": STORE_TRIGGER} if STORES_ON_PREEMPTION else {}),
        **({"zeroes_blocks": True} if ZEROES_BLOCKS else {}),
    )
    for prompt in REQUESTS:
        if not STORES_ON_PREEMPTION and choose((False, True)):
            drive("warm_up", NAMES[prompt])
            s.offloading.tier[prompt] = Chunk(presence=Presence.READY, is_right=True)
    require(sum(chunk.is_right for chunk in s.offloading.tier) <= TIER_CHUNKS)


@action(r=IDS)
def router_submits(s: State, r: int) -> None:
    """Requests are alike, so they come in the order of their names, and a2 at any time after a."""
    require(is_up(s) and not s.submitted[r])
    require(r == 0 or s.submitted[r - 1 if prompt_of(r) == r else prompt_of(r)])
    is_hit = s.offloading.tier[prompt_of(r)].presence is Presence.READY
    is_behind_repeat = any(
        prompt_of(other) != other and s.engine.requests[other].status is Status.WAITING
        for other in IDS
    )
    require(not (NO_HIT_BEHIND_A_REPEAT and is_hit and is_behind_repeat))
    s.submitted[r] = True
    router.send(s, ENGINE, r)
    require(not (RESET_REQUEST_WAITS_ALONE and ResetRequestHasCompany(s)))


@action(r=IDS)
def client_leaves(s: State, r: int) -> None:
    """At most one leaves in a pass. With two, a set's order would decide which block goes first."""
    require(is_up(s) and s.engine.requests[r].is_live)
    require(not any(s.engine.aborts_queue))
    require(not (NO_ABORT_WHILE_LOADING and s.engine.requests[r].awaits_recving))
    require(not (NO_ABORT_AFTER_LOAD and s.engine.requests[r].finished_recving))
    cover("abort", phase_of(s, s.engine, r))
    router.abort(s, ENGINE, r, names_engine=False)


declare_steps(PROTOCOL, of=ENGINE)


@action(r=IDS, fairness=WEAK)
def copy_ends(s: State, r: int) -> None:
    require(is_up(s))
    copier.run(s, s.engine, r)


@action(r=IDS)
def copy_fails(s: State, r: int) -> None:
    require(is_up(s))
    copier.fail(s, s.engine, r)


@action(r=IDS)
def submit_fails(s: State, r: int) -> None:
    require(is_up(s))
    copier.refuse(s, s.engine, r)


@action
def stores_time_out(s: State) -> None:
    require(is_up(s))
    copier.time_out_stores(s, s.engine)


@action
def operator_preempts(s: State) -> None:
    """Unlike a step's own preemption, this lets the very next step resume the request."""
    require(PREEMPTS and is_up(s) and not s.has_preempted and not s.engine.in_forward_pass)
    require(any(request.status is Status.RUNNING for request in s.engine.requests))
    for r in IDS:
        if s.engine.requests[r].status is Status.RUNNING:
            is_offloaded = s.offloading.tier[prompt_of(r)].presence is Presence.READY
            require(not (NO_RESET_OF_OFFLOADED and is_offloaded))
            require(not (NO_HIT_BEHIND_A_REPEAT and s.offloading.jobs[r].is_store))
            cover("an operator preempts", phase_of(s, s.engine, r))
            s.offloading.trackers[r].is_preempted = True
    drive("engine.preempt")
    say("operator", "resets the prefix cache", at=CORE.reset_prefix_cache, to=ENGINE.scheduler)
    s.has_preempted = True
    scheduler.preempt_running(s, ENGINE)
    require(not (RESET_REQUEST_WAITS_ALONE and ResetRequestHasCompany(s)))
