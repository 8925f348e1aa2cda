"""What can happen next: the router, the two busy loops, the network and the clock."""

from model import STRONG, WEAK, action, choose, drive, elapse, initial, require, say
from spec import engine_core, router, scheduler
from spec.block_pool import Block
from spec.engine import Role, Status
from spec.nixl_pull.decode import D
from spec.nixl_pull.prefill import P
from spec.nixl_pull.settings import (
    ABORTS,
    D_BLOCKS,
    FAILURE_POLICY,
    NO_ABORT_ACROSS_ANSWER,
    NO_ABORT_AFTER_DRAIN,
    NO_ABORT_AFTER_PIN,
    NO_ABORT_BEFORE_ALLOCATION,
    NO_ABORT_BEFORE_HANDSHAKE,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ABORT_IN_LAST_PASS,
    NO_ABORT_WHILE_LOADING,
    NO_ABORT_WHILE_PREFILLING,
    ONE_READER,
    OTHER_TRAFFIC,
    PROMPT_PREFILL_STEPS,
    READS_BEAT_THE_LEASE,
    READS_FAIL,
    READS_SUCCEED,
    TIMELY_HEARTBEATS,
    TRACKS_IDS,
)
from spec.nixl_pull.state import TICK_SECONDS, Handshake, Notifs, Recv, State, Transfer
from spec.router import Stage
from spec.sizes import BLOCKS, CHUNKS, IDS, NAMES, REQUESTS, RETRIES, RETRY, prompt_of
from spec.vllm_releases import ABORTS_BEFORE_OUTPUT


@initial
def start(s: State) -> None:
    """Both engines are idle. D may have met P already."""
    s.prefill.pool.fill(BLOCKS)
    s.decode.pool.fill(D_BLOCKS)
    drive(
        "start",
        prefill_blocks=BLOCKS,
        decode_blocks=D_BLOCKS,
        chunks=CHUNKS,
        failure_policy=FAILURE_POLICY,
    )
    if choose((False, True)):
        drive("warm_up")
        s.handshake = Handshake.DONE


def _is_up(s: State) -> bool:
    """A crash ends the behaviour."""
    return not s.history.crashed


def may_retry(s: State, r: int) -> bool:
    return bool(RETRIES) and not ONE_READER and r == prompt_of(RETRY) and not s.routes[r].retried


def _forget(s: State) -> None:
    """Clear what nobody will look at again, so that states that differ only in that are one."""
    for r, route in enumerate(s.routes):
        readers = [pull for reader, pull in enumerate(s.pulls) if prompt_of(reader) == r]
        is_over = route.stage is Stage.DROPPED or (
            route.stage is Stage.AT_DECODE
            and not may_retry(s, r)
            and not any(pull.do_remote_prefill or pull.local_block is not None for pull in readers)
        )
        if is_over:
            route.remote_block, s.remote_leases[r].deadline = None, 0
            for block in s.prefill.pool.blocks:
                if block.kv == r and not s.prefill.requests[r].is_live:
                    block.kv = None
        if TRACKS_IDS and not s.holds[r].is_tracked:
            s.unread[r] = Notifs()
            route.aborted_after_answer &= not is_over
    s.decode.pool.overwrite_free_blocks()


# The router


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(_is_up(s))
    router.submit(s, P, r)


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(_is_up(s))
    router.hand_off(s, D, r)


@action
def router_retries(s: State) -> None:
    """The router takes the first attempt for lost. That is a fault: failing the second is fine."""
    r = prompt_of(RETRY)
    require(_is_up(s) and may_retry(s, r))
    require(s.routes[r].stage is Stage.AT_DECODE and not s.decode.in_forward_pass)
    drive("router.retry", NAMES[r], NAMES[RETRY])
    say("router", f"retries {NAMES[r]} on D as {NAMES[RETRY]}, with the same kv_transfer_params")
    s.routes[r].retried = True
    s.history.record_fault()
    scheduler.add_request(s, D, RETRY)


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(ABORTS and _is_up(s))
    if s.routes[r].stage is Stage.HAS_PARAMS:
        require(not NO_ABORT_AFTER_PIN)
    elif s.prefill.requests[r].status is Status.WAITING:
        require(not NO_ABORT_BEFORE_ALLOCATION)
    elif engine_core.is_in_last_pass(s, P, r):
        require(not NO_ABORT_IN_LAST_PASS)
    else:
        require(not NO_ABORT_WHILE_PREFILLING)
    router.abort_on_prefill(s, P, r)
    _forget(s)


@action(r=REQUESTS)
def client_leaves_as_step_ends(s: State, r: int) -> None:
    """Its abort comes just after _process_aborts_queue, and waits in the input queue."""
    require(ABORTS and ABORTS_BEFORE_OUTPUT and not NO_ABORT_AFTER_DRAIN and _is_up(s))
    require(s.routes[r].stage is Stage.AT_PREFILL and engine_core.is_in_last_pass(s, P, r))
    drive("router.abort_as_step_ends", NAMES[r])
    say("router", f"aborts {NAMES[r]} on P, just after P has drained its aborts")
    s.routes[r].stage = Stage.DROPPED
    engine_core.finish_step(s, P)
    engine_core.abort(s, P, r)
    _forget(s)


@action(r=REQUESTS)
def abort_crosses_answer(s: State, r: int) -> None:
    """P is told to abort a request whose hand-off goes on: upstream assumes that it may."""
    route = s.routes[r]
    require(ABORTS and not NO_ABORT_ACROSS_ANSWER and _is_up(s) and route.stage is Stage.HAS_PARAMS)
    require(s.prefill.requests[r].status is Status.FINISHED and not route.aborted_after_answer)
    drive("prefill.abort", NAMES[r])
    say("router", f"aborts {NAMES[r]} on P, but P's answer has already left")
    route.aborted_after_answer = True
    engine_core.abort(s, P, r)


@action(r=IDS)
def client_leaves_decode(s: State, r: int) -> None:
    require(ABORTS and _is_up(s))
    if s.pulls[r].do_remote_prefill:
        require(not NO_ABORT_IN_DECODE_QUEUE)
        require(s.handshake is Handshake.DONE or not NO_ABORT_BEFORE_HANDSHAKE)
    elif s.decode.requests[r].awaits_recving:
        require(not NO_ABORT_WHILE_LOADING)
    router.abort_on_decode(s, D, r)
    _forget(s)


# The engines. A step that would change nothing is left out.


@action(role=(P, D), fairness=WEAK)
def step_begins(s: State, role: Role) -> None:
    require(_is_up(s) and engine_core.has_news(s, role))
    engine_core.begin_step(s, role)
    _forget(s)


@action(role=(P, D), fairness=WEAK)
def step_ends(s: State, role: Role) -> None:
    require(_is_up(s))
    engine_core.end_step(s, role)
    _forget(s)


# The network


@action(fairness=WEAK)
def handshake_completes(s: State) -> None:
    """_nixl_handshake, on its own thread. It does not wake an idle engine."""
    require(_is_up(s) and s.handshake is Handshake.PENDING)
    drive("network.complete_handshakes")
    say("nixl", "completes the handshake" + "; D is idle" * (not scheduler.has_requests(s.decode)))
    s.handshake = Handshake.DONE


@action(r=IDS, fairness=WEAK)
def bytes_move(s: State, r: int) -> None:
    """A read copies whatever the block holds by now, and sends the release."""
    pull, owner = s.pulls[r], prompt_of(r)
    require(_is_up(s) and pull.transfer is Transfer.PROC)
    source, target = s.routes[owner].remote_block, pull.local_block
    assert source is not None and target is not None
    dangling = s.prefill.requests[owner].block != source
    drive("network.move_bytes", NAMES[r])
    say("nixl", f"copies {NAMES[owner]}'s block to D" + ", though P has freed it" * dangling)
    s.decode.pool.blocks[target] = Block(kv=s.prefill.pool.blocks[source].kv, dangling=dangling)
    s.history.use_after_free |= s.decode.requests[r].block != target
    pull.transfer = Transfer.DONE
    s.in_flight[owner].release = True


@action(r=IDS)
def read_fails(s: State, r: int) -> None:
    require(READS_FAIL and not READS_SUCCEED and _is_up(s) and s.pulls[r].transfer is Transfer.PROC)
    drive("network.fail_transfer", NAMES[r])
    say("nixl", f"fails the read of {NAMES[r]}")
    s.pulls[r].transfer = Transfer.ERR
    s.history.record_fault()


@action(fairness=WEAK)
def notifications_arrive(s: State) -> None:
    """They arrive in order and none is lost. All that are in flight come together."""
    require(_is_up(s) and any(notifs != Notifs() for notifs in s.in_flight))
    drive("network.deliver_notifications")
    say("nixl", "delivers D's notifications to P")
    for r in REQUESTS:
        s.unread[r].heartbeat |= s.in_flight[r].heartbeat
        s.unread[r].release |= s.in_flight[r].release
        s.in_flight[r] = Notifs()
    _forget(s)


# The clock


@action(fairness=STRONG)
def time_passes(s: State) -> None:
    """A busy loop turns in milliseconds: only a forward pass keeps an engine from its news."""
    require(_is_up(s) and not engine_core.has_news(s, P) and not engine_core.has_news(s, D))
    drive("wait", lease_sixths=1)
    elapse(TICK_SECONDS)
    if _is_held_up(s):
        s.history.record_stall()
    for r, hold in enumerate(s.holds):
        if hold.lease == 1:
            require(not (TIMELY_HEARTBEATS and s.in_flight[r].heartbeat))
            require(not (PROMPT_PREFILL_STEPS and s.unread[r].heartbeat))
            require(not (READS_BEAT_THE_LEASE and _will_be_read(s, r)))
        if hold.lease:
            hold.lease -= 1
        s.remote_leases[r].deadline = max(s.remote_leases[r].deadline - 1, 0)
    s.heartbeat_is_due = True
    s.prefill.polls = s.decode.polls = False  # _POLL_ACTIVE_WINDOW_S is less than a tick.


def _will_be_read(s: State, r: int) -> bool:
    return s.routes[r].stage is Stage.HAS_PARAMS or any(
        pull.do_remote_prefill or pull.ready is Recv.READ or pull.transfer is Transfer.PROC
        for reader, pull in enumerate(s.pulls)
        if prompt_of(reader) == r
    )


def _is_held_up(s: State) -> bool:
    """By the outside world. A slow read does not count: nothing bounds how long a load takes."""
    return (
        any(route.stage is Stage.HAS_PARAMS for route in s.routes)
        or s.handshake is Handshake.PENDING
        or any(notifs != Notifs() for notifs in s.in_flight)
        or s.prefill.in_forward_pass
        or s.decode.in_forward_pass
    )


# Other clients. Among equally short traces the first action wins, so this one comes late in them.


@action(role=(P, D))
def other_traffic_arrives(s: State, role: Role) -> None:
    """It wakes an idle engine, reuses its free blocks, and gives it a step that may be long."""
    require(OTHER_TRAFFIC != "none" and _is_up(s))
    require(OTHER_TRAFFIC == "any" or not role.engine(s).finished_req_ids)
    # Else the engines could take turns for ever, with no moment at which time can pass.
    require(not engine_core.has_news(s, D if role is P else P))
    engine_core.admit_other_traffic(s, role)
    engine_core.begin_step(s, role)
    _forget(s)
