"""What can happen next: the router, both busy loops, nixl, the copier and P's lease."""

from model import STRONG, WEAK, action, choose, cover, drive, elapse, initial, require, say
from spec.connectors.multi.connector import OFFLOADING, D, P
from spec.connectors.multi.nixl import send_release
from spec.connectors.multi.phases import phase_of
from spec.connectors.multi.settings import (
    D_BLOCKS,
    FIRST,
    HANDSHAKE_BEATS_IDLENESS,
    NIXL_FAILS,
    NIXL_READS_EVERY_HAND_OFF,
    NO_ABORT_BEFORE_HANDSHAKE,
    ROOM_FOR_A_SECOND_LOAD,
    STORES_BEAT_READS,
)
from spec.connectors.multi.state import Handshake, Read, Recv, Release, State
from spec.connectors.offloading.connector import copier, steps
from spec.connectors.offloading.connector.settings import ABORTS, FAILURE_POLICY, TIER_CHUNKS
from spec.connectors.offloading.connector.state import Chunk, Presence
from spec.frame import router
from spec.frame.router import Stage
from spec.frame.sizes import BLOCKS, NAMES, REQUESTS
from spec.vllm import engine_core
from spec.vllm.block_pool import Block
from spec.vllm.engine import Status

LEASE_SECONDS = 30


@initial
def start(s: State) -> None:
    """D may have any of the prompts in its tier, from another P, and may not have met this one."""
    s.prefill.pool.fill(BLOCKS)
    s.decode.pool.fill(D_BLOCKS)
    drive(
        "start",
        prefill_blocks=BLOCKS,
        decode_blocks=D_BLOCKS,
        first=FIRST,
        tier_chunks=TIER_CHUNKS,
        failure_policy=FAILURE_POLICY,
    )
    for r in REQUESTS:
        if choose((False, True)):
            drive("warm_up_tier", NAMES[r])
            s.offloading.tier[r] = Chunk(presence=Presence.READY, is_right=True)


def _is_up(s: State) -> bool:
    """A crash ends the behaviour."""
    return not s.history.crashed


# The clients


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    """Only when P has room: its queue is nixl-pull's subject."""
    require(sum(each.status is not Status.UNKNOWN for each in s.prefill.requests) < BLOCKS)
    is_offloaded = FIRST == "offloading" and s.offloading.tier[r].presence is Presence.READY
    require(_is_up(s) and not (NIXL_READS_EVERY_HAND_OFF and is_offloaded))
    router.submit(s, P, r)


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(_is_up(s))
    router.hand_off(s, D, r)


@action(r=REQUESTS)
def client_leaves(s: State, r: int) -> None:
    """One in a pass: the order of a set of ids decides which of two blocks is freed first."""
    require(ABORTS and _is_up(s) and not any(s.decode.aborts_queue))
    if s.pulls[r].do_remote_prefill:
        require(not NIXL_READS_EVERY_HAND_OFF)
        require(s.handshake is Handshake.DONE or not NO_ABORT_BEFORE_HANDSHAKE)
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)


# The engines


@action(fairness=WEAK)
def prefill_steps(s: State) -> None:
    """Nothing here depends on what happens during P's forward pass."""
    require(_is_up(s) and engine_core.has_news(s, P))
    engine_core.begin_step(s, P)
    if s.prefill.in_forward_pass:
        engine_core.end_step(s, P)


@action(fairness=WEAK)
def step_begins(s: State) -> None:
    require(_is_up(s) and not s.decode.in_forward_pass and steps.is_busy(s, D))
    steps.begin_step(s, D, OFFLOADING)
    is_unsent = any(pull.queued is Recv.RELEASE for pull in s.pulls)
    require(not (HANDSHAKE_BEATS_IDLENESS and is_unsent) or steps.is_busy(s, D))


@action(fairness=WEAK)
def step_ends(s: State) -> None:
    require(_is_up(s))
    steps.end_step(s, D, OFFLOADING)


# The copier


@action(r=REQUESTS, fairness=WEAK)
def copy_ends(s: State, r: int) -> None:
    require(_is_up(s))
    copier.run(s, s.decode, r)


@action(r=REQUESTS)
def copy_fails(s: State, r: int) -> None:
    require(_is_up(s))
    copier.fail(s, s.decode, r)


# nixl


@action(fairness=WEAK)
def handshake_ends(s: State) -> None:
    """It does not wake an idle engine."""
    require(_is_up(s) and s.handshake is Handshake.PENDING)
    for r in REQUESTS:
        cover("the handshake ends", phase_of(s, r))
    drive("network.complete_handshakes")
    say("nixl", "completes the handshake" + "; D is idle" * (not steps.is_busy(s, D)))
    s.handshake = Handshake.DONE


@action
def handshake_fails(s: State) -> None:
    """A read that waits for it fails. A release is dropped, and is not reported."""
    require(NIXL_FAILS and _is_up(s) and s.handshake is Handshake.PENDING)
    drive("network.fail_handshakes")
    say("nixl", "fails the handshake")
    s.handshake = Handshake.NONE
    s.history.record_fault()
    for r, pull in enumerate(s.pulls):
        cover("the handshake fails", phase_of(s, r))
        if pull.queued is Recv.READ:
            _fail_read(s, r)
        pull.queued = Recv.NONE


@action(r=REQUESTS, fairness=WEAK)
def bytes_move(s: State, r: int) -> None:
    require(_is_up(s) and s.pulls[r].read is Read.POSTED)
    source, target = s.routes[r].remote_block, s.decode.requests[r].block
    assert source is not None and target is not None
    is_being_stored = any(j.is_pending_store and j.block == target for j in s.offloading.jobs)
    require(not (STORES_BEAT_READS and is_being_stored))
    drive("network.move_bytes", NAMES[r])
    say("nixl", f"copies {NAMES[r]}'s block to D" + ", under a store" * is_being_stored)
    dangling = s.prefill.requests[r].block != source
    s.decode.pool.blocks[target] = Block(kv=s.prefill.pool.blocks[source].kv, dangling=dangling)
    s.pulls[r].read = Read.DONE
    send_release(s, r)


@action(r=REQUESTS)
def read_fails(s: State, r: int) -> None:
    require(NIXL_FAILS and _is_up(s) and s.pulls[r].read is Read.POSTED)
    cover("the read fails", phase_of(s, r))
    drive("network.fail_transfer", NAMES[r])
    say("nixl", f"fails the read of {NAMES[r]}")
    _fail_read(s, r)
    s.history.record_fault()


def _fail_read(s: State, r: int) -> None:
    loads_again = FAILURE_POLICY == "recompute" and s.offloading.tier[r].presence is Presence.READY
    require(not (ROOM_FOR_A_SECOND_LOAD and loads_again and D_BLOCKS < 2))
    s.pulls[r].read = Read.FAILED


@action(fairness=WEAK)
def notifications_arrive(s: State) -> None:
    require(_is_up(s) and Release.IN_FLIGHT in s.releases)
    drive("network.deliver_notifications")
    say("nixl", "delivers D's notifications to P")
    for r in REQUESTS:
        if s.releases[r] is Release.IN_FLIGHT:
            s.releases[r] = Release.UNREAD


@action(fairness=WEAK)
def leases_end(s: State) -> None:
    """Time passes only once all is quiet, so no lease ends under a read."""
    is_stuck = any(
        s.is_reserved[r] and s.decode.requests[r].status is Status.WAITING for r in REQUESTS
    )
    require(_is_up(s) and (is_stuck or not steps.is_busy(s, D)) and not engine_core.has_news(s, P))
    require(s.handshake is not Handshake.PENDING and Release.IN_FLIGHT not in s.releases)
    require(all(route.stage is not Stage.HAS_PARAMS for route in s.routes))
    require(any(request.awaits_sending for request in s.prefill.requests))
    drive("network.deliver_notifications")  # The heartbeats.
    drive("wait", lease_sixths=6)
    elapse(LEASE_SECONDS)
    say("P", "waits out the lease")
    for r in REQUESTS:
        if s.prefill.requests[r].status is Status.FINISHED:
            s.releases[r] = Release.UNREAD
    engine_core.begin_step(s, P)
