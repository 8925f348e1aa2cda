"""What can happen next: the clients, the busy loop, the copier and an operator."""

from model import WEAK, action, choose, cover, drive, initial, require, say
from spec.connectors.offloading.connector import copier, steps
from spec.connectors.offloading.connector.outside import phase_of
from spec.connectors.offloading.connector.settings import ABORTS, FAILURE_POLICY, TIER_CHUNKS
from spec.connectors.offloading.connector.state import Chunk, Presence
from spec.connectors.offloading.settings import (
    NO_HIT_BEHIND_A_REPEAT,
    NO_RESET_OF_OFFLOADED,
    PREEMPTS,
    STORES_BEAT_PREEMPTION,
)
from spec.connectors.offloading.state import CONNECTOR, ENGINE, State
from spec.frame.sizes import BLOCKS, IDS, MAX_TOKENS, NAMES, REQUESTS, prompt_of
from spec.vllm import engine_core, scheduler
from spec.vllm.engine import Status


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
    )
    for prompt in REQUESTS:
        if choose((False, True)):
            drive("warm_up", NAMES[prompt])
            s.offloading.tier[prompt] = Chunk(presence=Presence.READY, is_right=True)
    require(sum(chunk.is_right for chunk in s.offloading.tier) <= TIER_CHUNKS)


def _is_up(s: State) -> bool:
    """A crash ends the behaviour."""
    return not s.history.crashed


@action(r=IDS)
def router_submits(s: State, r: int) -> None:
    """Requests are alike, so they come in the order of their names, and a2 at any time after a."""
    require(_is_up(s) and not s.submitted[r] and not s.engine.in_forward_pass)
    require(r == 0 or s.submitted[r - 1 if prompt_of(r) == r else prompt_of(r)])
    is_hit = s.offloading.tier[prompt_of(r)].presence is Presence.READY
    is_behind_repeat = any(
        prompt_of(other) != other and s.engine.requests[other].status is Status.WAITING
        for other in IDS
    )
    require(not (NO_HIT_BEHIND_A_REPEAT and is_hit and is_behind_repeat))
    if prompt_of(r) == r:
        drive("router.submit", NAMES[r])
        say("router", f"sends {NAMES[r]}")
    else:
        drive("router.submit", NAMES[r], prompt=NAMES[prompt_of(r)])
        say("router", f"sends {NAMES[r]}, with the prompt of {NAMES[prompt_of(r)]}")
    s.submitted[r] = True
    scheduler.add_request(s, ENGINE, r)


@action(r=IDS)
def client_leaves(s: State, r: int) -> None:
    """One in a pass: the order of a set of ids decides which of two blocks is freed first."""
    require(ABORTS and _is_up(s) and s.engine.requests[r].is_live)
    require(not any(s.engine.aborts_queue))
    cover("abort", phase_of(s, s.engine, r))
    drive("router.abort", NAMES[r])
    say("router", f"aborts {NAMES[r]}" + " during the forward pass" * s.engine.in_forward_pass)
    engine_core.abort(s, ENGINE, r)


@action(fairness=WEAK)
def step_begins(s: State) -> None:
    require(_is_up(s) and not s.engine.in_forward_pass and steps.is_busy(s, ENGINE))
    steps.begin_step(s, ENGINE, CONNECTOR)
    require(not (STORES_BEAT_PREEMPTION and s.offloading.preempted_under_store))


@action(fairness=WEAK)
def step_ends(s: State) -> None:
    require(_is_up(s))
    steps.end_step(s, ENGINE, CONNECTOR)


@action(r=IDS, fairness=WEAK)
def copy_ends(s: State, r: int) -> None:
    require(_is_up(s))
    copier.run(s, s.engine, r)


@action(r=IDS)
def copy_fails(s: State, r: int) -> None:
    require(_is_up(s))
    copier.fail(s, s.engine, r)


@action
def operator_preempts(s: State) -> None:
    """Unlike a step's own preemption, this lets the very next step resume the request."""
    require(PREEMPTS and _is_up(s) and not s.has_preempted and not s.engine.in_forward_pass)
    require(any(request.status is Status.RUNNING for request in s.engine.requests))
    for r in IDS:
        if s.engine.requests[r].status is Status.RUNNING:
            is_offloaded = s.offloading.tier[prompt_of(r)].presence is Presence.READY
            require(not (NO_RESET_OF_OFFLOADED and is_offloaded))
            cover("an operator preempts", phase_of(s, s.engine, r))
            s.offloading.trackers[r].is_preempted = True
    drive("engine.preempt")
    say("operator", "resets the prefix cache")
    s.has_preempted = True
    scheduler.preempt_running(s, ENGINE)
