"""What can happen next: the router, both busy loops, nixl, the copier and P's lease."""

from model import STRONG, WEAK, action, choose, cover, drive, elapse, initial, require, say
from spec.connectors.multi import windows
from spec.connectors.multi.connector import D
from spec.connectors.multi.phases import phase_of
from spec.connectors.multi.protocol import PROTOCOL
from spec.connectors.multi.settings import (
    FIRST,
    FLUSHES_BEAT_READS,
    HANDSHAKE_BEATS_IDLENESS,
    NIXL_FAILS,
    NIXL_READS_EVERY_HAND_OFF,
    NO_ABORT_BEFORE_HANDSHAKE,
    NO_ABORT_IN_DECODE_QUEUE,
    RANGE_AWARE,
    ROOM_FOR_A_SECOND_LOAD,
    STORES_BEAT_READS,
)
from spec.connectors.multi.state import State
from spec.connectors.nixl_pull import network
from spec.connectors.nixl_pull.components import BASE_WORKER
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import LEASE_SECONDS
from spec.connectors.nixl_pull.state import LEASE, Handshake
from spec.connectors.offloading import copier
from spec.connectors.offloading.settings import TIER_CHUNKS
from spec.connectors.offloading.state import Chunk, Presence
from spec.frame import pair, router
from spec.frame.failure_policy import FAILURE_POLICY
from spec.frame.protocol import is_up
from spec.frame.sizes import BLOCKS, NAMES, REQUESTS
from spec.frame.steps import declare_steps
from spec.vllm import engine_core
from spec.vllm.components import ITS_SCHEDULER
from spec.vllm.engine import Status

_LOAD_POLICY = {"load_policy": "range_aware"} if RANGE_AWARE else {}


@initial
def start(s: State) -> None:
    """D may have any of the prompts in its tier, from another P, and may not have met this one."""
    pair.start(
        s, first=FIRST, tier_chunks=TIER_CHUNKS, failure_policy=FAILURE_POLICY, **_LOAD_POLICY
    )
    for r in REQUESTS:
        if choose((False, True)):
            drive("warm_up_tier", NAMES[r])
            s.offloading.tier[r] = Chunk(presence=Presence.READY, is_right=True)


# The clients


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    """It waits until P has room, since nixl-pull covers P's queue."""
    require(sum(each.status is not Status.UNKNOWN for each in s.prefill.requests) < BLOCKS)
    require(is_up(s))
    router.submit(s, P, r)
    require(not (NIXL_READS_EVERY_HAND_OFF and windows.OffloadingWinsOverNixl(s)))


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(is_up(s))
    router.hand_off(s, D, r)


@action(r=REQUESTS)
def client_leaves(s: State, r: int) -> None:
    """At most one leaves in a pass. With two, a set's order would decide which block goes first."""
    require(is_up(s) and not any(s.decode.aborts_queue))
    if s.pulls[r].do_remote_prefill:
        require(not NO_ABORT_IN_DECODE_QUEUE)
        require(s.handshake is Handshake.DONE or not NO_ABORT_BEFORE_HANDSHAKE)
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)


# The engines


@action(fairness=WEAK)
def prefill_steps(s: State) -> None:
    """Nothing here depends on what happens during P's forward pass."""
    require(is_up(s) and engine_core.has_news(s, P))
    engine_core.begin_step(s, P)
    if s.prefill.in_forward_pass:
        engine_core.end_step(s, P)


declare_steps(PROTOCOL, of=D)


# The copier


@action(r=REQUESTS, fairness=WEAK)
def copy_ends(s: State, r: int) -> None:
    require(is_up(s))
    copier.run(s, s.decode, r)
    require(not (HANDSHAKE_BEATS_IDLENESS and windows.OffloadingWinsBeforeHandshake(s)))


@action(r=REQUESTS)
def copy_fails(s: State, r: int) -> None:
    require(is_up(s))
    copier.fail(s, s.decode, r)
    require(not (HANDSHAKE_BEATS_IDLENESS and windows.OffloadingWinsBeforeHandshake(s)))


# nixl


@action(fairness=WEAK)
def handshake_ends(s: State) -> None:
    require(is_up(s) and s.handshake is Handshake.PENDING)
    for r in REQUESTS:
        cover("the handshake ends", phase_of(s, r))
    drive("network.complete_handshakes")
    network.complete_handshake(s, D)


@action
def handshake_fails(s: State) -> None:
    require(NIXL_FAILS and is_up(s) and s.handshake is Handshake.PENDING)
    for r in REQUESTS:
        cover("NIXL's handshake fails", phase_of(s, r))
    drive("network.fail_handshakes")
    network.fail_handshake(s)
    require(not (ROOM_FOR_A_SECOND_LOAD and windows.TierHasAFailedRead(s)))


@action(r=REQUESTS, fairness=WEAK)
def bytes_move(s: State, r: int) -> None:
    """A read is on no CUDA stream, so it does not wait for what the compute stream waits for."""
    require(is_up(s))
    for job in s.offloading.jobs:
        if job.is_pending_store and job.block == s.pulls[r].local_block:
            require(not (FLUSHES_BEAT_READS if job.blocks_compute else STORES_BEAT_READS))
    network.move_bytes(s, r, handle=0)


@action(r=REQUESTS)
def read_fails(s: State, r: int) -> None:
    require(NIXL_FAILS and is_up(s) and s.pulls[r].is_reading)
    cover("the read fails", phase_of(s, r))
    network.fail_read(s, r, handle=0)
    require(not (ROOM_FOR_A_SECOND_LOAD and windows.TierHasAFailedRead(s)))


@action(fairness=WEAK)
def notifications_arrive(s: State) -> None:
    require(is_up(s))
    network.deliver_notifications(s)


@action(fairness=WEAK)
def leases_end(s: State) -> None:
    """A whole lease passes at once, and only when all is quiet. nixl-pull has the clock."""
    is_stuck = any(
        s.is_reserved[r] and s.decode.requests[r].status is Status.WAITING for r in REQUESTS
    )
    require(is_up(s) and (is_stuck or not engine_core.has_work(s, D)))
    require(not engine_core.has_news(s, P) and s.handshake is not Handshake.PENDING)
    require(not any(any(notifs.releases) for notifs in s.in_flight))
    require(not router.has_answer(s))
    require(any(request.awaits_sending for request in s.prefill.requests))
    drive("network.deliver_notifications")
    drive("wait", lease_sixths=LEASE)
    elapse(LEASE_SECONDS)
    say("P", "waits out the lease", at=BASE_WORKER._reap_expired_send_leases, to=ITS_SCHEDULER)
    for r in REQUESTS:
        s.in_flight[r].heartbeat = False  # P reads it at once, and it renews less than a lease.
        for _ in range(LEASE):
            s.age_leases(r)
    s.heartbeat_is_due = True
    engine_core.begin_step(s, P)
