"""What can happen next. Among equally short traces, the action that is declared first wins."""

from model import STRONG, WEAK, action, choose, cover, drive, initial, require, say
from spec.connectors.nixl_pull import network, windows, world
from spec.connectors.nixl_pull.components import PULL_SCHEDULER
from spec.connectors.nixl_pull.decode import D, p_is_gone
from spec.connectors.nixl_pull.phases import Phase, phase_of
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.protocol import PROTOCOL, may_retry
from spec.connectors.nixl_pull.settings import (
    D_RANKS,
    DEFERS_LOADS,
    HALF_READS,
    HANDLES_STICK,
    NOTIFS_FAIL,
    P_RANKS,
    PEERS_DIE,
    POSTS_FAIL,
    PREFIX_HIT,
    RELEASE_HAS_OWN_KEY,
    UNIQUE_IDS,
)
from spec.connectors.nixl_pull.state import (
    HANDLES,
    TICK_SECONDS,
    Handshake,
    Hold,
    Notifs,
    Peers,
    Pull,
    Recv,
    RemoteLease,
    State,
    Transfer,
    handles_of,
)
from spec.frame import children, pair, router
from spec.frame.clock import declare_clock
from spec.frame.failure_policy import FAILURE_POLICY
from spec.frame.protocol import is_up
from spec.frame.router import ABORTS, Stage
from spec.frame.sizes import CHUNKS, IDS, MAX_TOKENS, NAMES, REQUESTS, RETRY, prompt_of
from spec.frame.steps import declare_other_traffic, declare_steps
from spec.vllm import engine_core, scheduler
from spec.vllm.components import ASYNC_LLM, CORE, ITS_WORKER, SCHEDULER
from spec.vllm.engine import Engine, Request, Role, Status
from spec.vllm.switches import ABORT_HOLDS_LOAD, ABORTS_BEFORE_OUTPUT

# A test names only those that are on.
_MECHANISMS: dict[str, bool | int | str] = {
    keyword: value
    for keyword, value, off in (
        ("prefill_ranks", P_RANKS, 1),
        ("decode_ranks", D_RANKS, 1),
        ("defer_loads", DEFERS_LOADS, False),
        ("prefix_hit", PREFIX_HIT, "none"),
        ("decode_tokens", MAX_TOKENS, 1),
    )
    if value != off
}


@initial
def start(s: State) -> None:
    """Both engines are idle. D may have met P already, and has if it has a prefix from P."""
    pair.start(s, chunks=CHUNKS, failure_policy=FAILURE_POLICY, **_MECHANISMS)
    if PREFIX_HIT != "none" or choose((False, True)):
        drive("warm_up")
        s.handshake = Handshake.DONE


# The router, and the clients behind it


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(is_up(s) and s.peers is Peers.BOTH_UP and not (world.REUSES_ID and r == 1))
    children.submit(s, P, r)


@action(r=REQUESTS[1:2])
def client_reuses_id(s: State, r: int) -> None:
    """Without UNIQUE_IDS, only the reuse of a pinned request's id is modelled."""
    require(world.REUSES_ID and is_up(s) and s.peers is Peers.BOTH_UP)
    phase = phase_of(s, 0)
    cover("the id is reused", phase)
    require(phase is Phase.ENDED or not world.NO_ID_REUSE_WHILE_HELD)
    require(UNIQUE_IDS or phase in (Phase.WITH_THE_ROUTER, Phase.ENDED))
    router.submit(s, P, r, id_of=0)
    if not UNIQUE_IDS and s.prefill.requests[0].status is Status.FINISHED:
        say(
            "P",
            "puts b in the place of a in its tables, which still have a's block",
            at=SCHEDULER.add_request,
        )
        s.prefill.requests[r].block = s.prefill.requests[0].block
        s.prefill.requests[0] = Request()
        s.holds[r], s.unread[r] = s.holds[0], s.unread[0]
        s.holds[0], s.unread[0], s.b_took_over = Hold(), Notifs(), True


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(is_up(s))
    if PEERS_DIE and s.peers is Peers.D_IS_GONE:
        require(s.routes[r].stage is Stage.HAS_PARAMS)
        drive("router.hand_off", NAMES[r])
        say("router", f"hands {NAMES[r]} to D, and gets no answer")
        s.routes[r].stage = Stage.LOST
        PROTOCOL.clear_dead_state(s)
    else:
        children.hand_off(s, D, r)


@action
def router_retries(s: State) -> None:
    """The router takes the first attempt for lost. That is a fault: failing the second is fine."""
    r = prompt_of(RETRY)
    require(is_up(s) and may_retry(s, r) and s.peers is not Peers.D_IS_GONE)
    require(s.routes[r].stage is Stage.AT_DECODE and not s.decode.in_forward_pass)
    drive("router.retry", NAMES[r], NAMES[RETRY])
    say(
        "router",
        f"retries {NAMES[r]} on D as {NAMES[RETRY]}, with the same kv_transfer_params",
        at=CORE.add_request,
        to=D.scheduler,
    )
    s.routes[r].retried = True
    s.history.record_fault(r)
    s.history.record_fault(RETRY)
    scheduler.add_request(s, D, RETRY)
    require(not (world.READS_BEAT_THE_LEASE and windows.LeaseEndsUnread(s)))
    require(not (world.ONE_READER and windows.SecondReader(s)))


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(is_up(s) and not p_is_gone(s))
    if s.routes[r].stage is Stage.HAS_PARAMS:
        require(not (world.NO_ABORT_AFTER_PIN and s.prefill.requests[r].awaits_sending))
    elif s.prefill.requests[r].status is Status.WAITING:
        require(not world.NO_ABORT_BEFORE_ALLOCATION)
    elif engine_core.is_in_last_pass(s, P, r):
        require(not world.NO_ABORT_IN_LAST_PASS)
    else:
        require(not world.NO_ABORT_WHILE_PREFILLING)
    cover("abort", phase_of(s, r))
    router.abort_on_prefill(s, P, r)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS)
def client_leaves_as_step_ends(s: State, r: int) -> None:
    """Its abort comes just after _process_aborts_queue, and waits in the input queue."""
    require(ABORTS and ABORTS_BEFORE_OUTPUT and not world.NO_ABORT_AFTER_DRAIN and not P.is_async)
    require(is_up(s) and s.routes[r].stage is Stage.AT_PREFILL)
    require(engine_core.is_in_last_pass(s, P, r))
    drive("router.abort_as_step_ends", NAMES[r])
    say(
        "router",
        f"aborts {NAMES[r]} on P, just after P has drained its aborts",
        at=CORE.abort_requests,
        to=P.scheduler,
    )
    s.routes[r].stage = Stage.DROPPED
    engine_core.finish_step(s, P)
    engine_core.abort(s, P, r)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS)
def abort_crosses_answer(s: State, r: int) -> None:
    """P is told to abort a request whose hand-off goes on: upstream assumes that it may."""
    route = s.routes[r]
    require(
        ABORTS and not world.NO_ABORT_ACROSS_ANSWER and is_up(s) and route.stage is Stage.HAS_PARAMS
    )
    require(s.prefill.requests[r].status is Status.FINISHED and not route.aborted_after_answer)
    cover("abort", phase_of(s, r))
    drive("prefill.abort", NAMES[r])
    say(
        "router",
        f"aborts {NAMES[r]} on P, but P's answer has already left",
        at=CORE.abort_requests,
        to=P.scheduler,
    )
    route.aborted_after_answer = True
    engine_core.abort(s, P, r)


@action(r=IDS)
def client_leaves_decode(s: State, r: int) -> None:
    require(is_up(s))
    if s.pulls[r].do_remote_prefill:
        _require_release_is_allowed(s)
    elif s.decode.requests[r].awaits_recving:
        require(not world.NO_ABORT_WHILE_LOADING)
        # If D does not wait for the load, it goes idle with that queued behind the handshake.
        require(
            ABORT_HOLDS_LOAD or s.handshake is Handshake.DONE or not world.NO_ABORT_BEFORE_HANDSHAKE
        )
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS)
def decode_rejects(s: State, r: int) -> None:
    """notify_kv_transfer_request_rejected adds a request that is aborted at once."""
    require(world.REJECTS and is_up(s) and s.peers is not Peers.D_IS_GONE)
    require(s.routes[r].stage is Stage.HAS_PARAMS and not s.decode.in_forward_pass)
    _require_release_is_allowed(s)
    cover("D rejects it", phase_of(s, r))
    drive("router.reject", NAMES[r])
    say(
        "router",
        f"hands {NAMES[r]} to D, whose API server rejects it",
        at=ASYNC_LLM.notify_kv_transfer_request_rejected,
        to=D.scheduler,
    )
    s.routes[r].stage = Stage.AT_DECODE
    if world.REUSES_ID and r < 2:  # assign_request_id is not called on this path.
        if s.pulls[1 - r].was_rejected:
            require(not world.NO_ID_REUSE_WHEN_REJECTED)
            if not RELEASE_HAS_OWN_KEY:
                say(
                    "D",
                    f"overwrites the release of {NAMES[1 - r]}, which has the same id",
                    at=PULL_SCHEDULER.request_finished,
                )
                s.pulls[1 - r].need_recv[-1] = Recv.NONE
        s.pulls[r].was_rejected = True
    scheduler.add_request(s, D, r)
    scheduler.finish_request(s, D, r)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS[: 0 if router.STREAMS else None], fairness=STRONG)
def rejection_follows(s: State, r: int) -> None:
    """Its release may reach P while the request's own read is under way, or after that one's."""
    require(is_up(s))
    cover("a rejection follows", phase_of(s, r))
    router.reject_after_end(s, D, r)
    s.rejections[r].need_recv[-1] = True


def _require_release_is_allowed(s: State) -> None:
    require(not world.NO_ABORT_IN_DECODE_QUEUE)
    require(s.handshake is Handshake.DONE or not world.NO_ABORT_BEFORE_HANDSHAKE)


# The engines

declare_steps(PROTOCOL)


# nixl


@action(fairness=WEAK)
def handshake_ends(s: State) -> None:
    require(is_up(s) and s.handshake is Handshake.PENDING)
    drive("network.complete_handshakes")
    if p_is_gone(s):
        network.fail_handshake(s)
    else:
        network.complete_handshake(s, D)


@action
def handshake_fails(s: State) -> None:
    require(world.HANDSHAKES_FAIL and is_up(s) and s.handshake is Handshake.PENDING)
    drive("network.fail_handshakes")
    network.fail_handshake(s)


@action(r=IDS, handle=HANDLES, fairness=WEAK)
def bytes_move(s: State, r: int, handle: int) -> None:
    require(is_up(s))
    network.move_bytes(s, r, handle)


@action(r=IDS, handle=HANDLES[: int(HALF_READS)])
def half_the_bytes_move(s: State, r: int, handle: int) -> None:
    require(is_up(s))
    network.move_half(s, r, handle)


@action(r=IDS, handle=HANDLES)
def read_fails(s: State, r: int, handle: int) -> None:
    require(world.READS_FAIL and not world.READS_SUCCEED and is_up(s))
    require(s.pulls[r].transfers[handle] in (Transfer.PROC, Transfer.HALF))
    for other in handles_of(handle % D_RANKS, D_RANKS) if world.ONLY_LAST_HANDLE_FAILS else []:
        require(other == handle or s.pulls[r].transfers[other] is not Transfer.PROC)
    cover("the read fails", phase_of(s, r))
    sticks = HANDLES_STICK and choose((False, True))
    if sticks:
        cover("the read fails and its handle sticks", phase_of(s, r))
    network.fail_read(s, r, handle, sticks)


@action
def post_fails(s: State) -> None:
    """A step of D in which nixl raises as a read is posted."""
    require(POSTS_FAIL and is_up(s) and engine_core.has_news(s, D))
    require(len(handles_of(0, D_RANKS)) == 1 or not world.ONLY_LAST_HANDLE_FAILS)
    drive("network.fail_next_post")
    s.refuses_post = True
    engine_core.begin_step(s, D)
    require(not s.refuses_post)
    PROTOCOL.clear_dead_state(s)


@action(r=REQUESTS[: None if NOTIFS_FAIL else 0])
def notification_fails(s: State, r: int) -> None:
    """A step of D in which nixl raises as it is given a heartbeat or a release that names r."""
    require(is_up(s) and engine_core.has_news(s, D))
    cover("nixl refuses a notification", phase_of(s, r))
    drive("network.fail_next_notification", NAMES[r])
    s.refused_notif = r
    engine_core.begin_step(s, D)
    require(s.refused_notif is None)
    PROTOCOL.clear_dead_state(s)


@action(fairness=WEAK)
def notifications_arrive(s: State) -> None:
    require(is_up(s))
    network.deliver_notifications(s)
    require(not (world.ONE_READER and windows.SecondReader(s)))
    PROTOCOL.clear_dead_state(s)


@action
def notifications_get_lost(s: State) -> None:
    require(
        world.NOTIFS_GET_LOST and is_up(s) and any(notifs != Notifs() for notifs in s.in_flight)
    )
    drive("network.lose_notifications")
    say("nixl", "loses the notifications in flight")
    for r in REQUESTS:
        s.history.record_fault(r, s.in_flight[r] != Notifs())
        cover("notifications are lost", phase_of(s, r))
        s.remote_leases[r].lost_heartbeat |= s.in_flight[r].heartbeat
        s.in_flight[r] = Notifs()
    PROTOCOL.clear_dead_state(s)


time_passes = declare_clock(PROTOCOL, TICK_SECONDS)


# What else happens to an engine: other clients, an operator, and its own end

declare_other_traffic(PROTOCOL, world.OTHER_TRAFFIC != "none")


@action(role=(P, D))
def operator_preempts(s: State, role: Role) -> None:
    """POST /reset_prefix_cache?reset_running_requests=true"""
    engine = role.engine(s)
    require(world.PREEMPTS and is_up(s) and not s.has_preempted and not engine.in_forward_pass)
    require(any(request.status is Status.RUNNING for request in engine.requests))
    for r in role.ids:
        if engine.requests[r].status is Status.RUNNING:
            cover("preemption", phase_of(s, r))
    drive(f"{role.rig}.preempt")
    s.has_preempted = True
    scheduler.preempt_running(s, role)
    PROTOCOL.clear_dead_state(s)


@action
def prefill_disappears(s: State) -> None:
    _disappear(s, P, Peers.P_IS_GONE)
    s.prefill = Engine()
    for r in REQUESTS:
        s.holds[r], s.in_flight[r] = Hold(), Notifs()
        if s.routes[r].stage is Stage.AT_PREFILL:
            s.routes[r].stage = Stage.DROPPED
    for pull in s.pulls:
        for handle in HANDLES:
            if pull.transfers[handle] in (Transfer.PROC, Transfer.HALF):
                pull.transfers[handle] = Transfer.DISCONNECTED
    PROTOCOL.clear_dead_state(s)


@action
def connection_resets(s: State) -> None:
    """Until then nixl takes what D posts to the P that is gone, as when its host has vanished."""
    require(is_up(s) and p_is_gone(s) and s.handshake is Handshake.DONE and not s.is_reset)
    require(any(request.is_live for request in s.decode.requests))
    drive("network.reset_connections")
    say("nixl", "sees its connection to P close")
    s.is_reset = True


@action
def decode_disappears(s: State) -> None:
    _disappear(s, D, Peers.D_IS_GONE)
    s.decode, s.handshake, s.heartbeat_is_due = Engine(), Handshake.NONE, True
    s.pulls = [Pull() for _ in IDS]
    s.remote_leases = [RemoteLease() for _ in REQUESTS]
    PROTOCOL.clear_dead_state(s)


def _disappear(s: State, role: Role, peers: Peers) -> None:
    require(PEERS_DIE and is_up(s) and s.peers is Peers.BOTH_UP)
    for r in REQUESTS:
        if role is P:
            cover("P disappears", phase_of(s, r))
        else:
            cover("D disappears", phase_of(s, r))
    drive(f"{role.rig}.kill")
    say(role.name, "disappears", by=ITS_WORKER)
    s.peers = peers
    for r in IDS:  # Each goes through both engines.
        s.history.record_fault(r)
