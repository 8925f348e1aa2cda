"""The router, and the clients behind it."""

from model import STRONG, action, cover, drive, require, say
from spec.connectors.nixl_pull.actions.common import forget, is_up, may_retry
from spec.connectors.nixl_pull.decode import D, p_is_gone
from spec.connectors.nixl_pull.phases import Phase, phase_of
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import (
    ABORTS,
    NO_ABORT_ACROSS_ANSWER,
    NO_ABORT_AFTER_DRAIN,
    NO_ABORT_AFTER_PIN,
    NO_ABORT_BEFORE_ALLOCATION,
    NO_ABORT_BEFORE_HANDSHAKE,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ABORT_IN_LAST_PASS,
    NO_ABORT_WHILE_LOADING,
    NO_ABORT_WHILE_PREFILLING,
    NO_ID_REUSE_WHEN_REJECTED,
    NO_ID_REUSE_WHILE_HELD,
    PEERS_DIE,
    REJECTS,
    RELEASE_HAS_OWN_KEY,
    REUSES_ID,
    UNIQUE_IDS,
)
from spec.connectors.nixl_pull.state import Handshake, Hold, Notifs, Peers, Recv, State
from spec.frame import router
from spec.frame.router import Stage
from spec.frame.sizes import IDS, NAMES, REQUESTS, RETRY, prompt_of
from spec.vllm import engine_core, scheduler
from spec.vllm.engine import Request, Status
from spec.vllm.switches import ABORT_HOLDS_LOAD, ABORTS_BEFORE_OUTPUT


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(is_up(s) and s.peers is Peers.BOTH_UP and not (REUSES_ID and r == 1))
    router.submit(s, P, r)


@action(r=REQUESTS[1:2])
def client_reuses_id(s: State, r: int) -> None:
    """Without UNIQUE_IDS, only the reuse of a pinned request's id is modelled."""
    require(REUSES_ID and is_up(s) and s.peers is Peers.BOTH_UP)
    phase = phase_of(s, 0)
    cover("the id is reused", phase)
    require(phase is Phase.ENDED or not NO_ID_REUSE_WHILE_HELD)
    require(UNIQUE_IDS or phase in (Phase.WITH_THE_ROUTER, Phase.ENDED))
    router.submit(s, P, r, id_of=0)
    if not UNIQUE_IDS and s.prefill.requests[0].status is Status.FINISHED:
        say("P", "puts b in the place of a in its tables, which still have a's block")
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
        s.routes[r].stage = Stage.DROPPED
        forget(s)
    else:
        router.hand_off(s, D, r)


@action
def router_retries(s: State) -> None:
    """The router takes the first attempt for lost. That is a fault: failing the second is fine."""
    r = prompt_of(RETRY)
    require(is_up(s) and may_retry(s, r) and s.peers is not Peers.D_IS_GONE)
    require(s.routes[r].stage is Stage.AT_DECODE and not s.decode.in_forward_pass)
    drive("router.retry", NAMES[r], NAMES[RETRY])
    say("router", f"retries {NAMES[r]} on D as {NAMES[RETRY]}, with the same kv_transfer_params")
    s.routes[r].retried = True
    s.history.record_fault()
    scheduler.add_request(s, D, RETRY)


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(ABORTS and is_up(s) and not p_is_gone(s))
    if s.routes[r].stage is Stage.HAS_PARAMS:
        require(not NO_ABORT_AFTER_PIN)
    elif s.prefill.requests[r].status is Status.WAITING:
        require(not NO_ABORT_BEFORE_ALLOCATION)
    elif engine_core.is_in_last_pass(s, P, r):
        require(not NO_ABORT_IN_LAST_PASS)
    else:
        require(not NO_ABORT_WHILE_PREFILLING)
    cover("abort", phase_of(s, r))
    router.abort_on_prefill(s, P, r)
    forget(s)


@action(r=REQUESTS)
def client_leaves_as_step_ends(s: State, r: int) -> None:
    """Its abort comes just after _process_aborts_queue, and waits in the input queue."""
    require(ABORTS and ABORTS_BEFORE_OUTPUT and not NO_ABORT_AFTER_DRAIN and not P.is_async)
    require(is_up(s) and s.routes[r].stage is Stage.AT_PREFILL)
    require(engine_core.is_in_last_pass(s, P, r))
    drive("router.abort_as_step_ends", NAMES[r])
    say("router", f"aborts {NAMES[r]} on P, just after P has drained its aborts")
    s.routes[r].stage = Stage.DROPPED
    engine_core.finish_step(s, P)
    engine_core.abort(s, P, r)
    forget(s)


@action(r=REQUESTS)
def abort_crosses_answer(s: State, r: int) -> None:
    """P is told to abort a request whose hand-off goes on: upstream assumes that it may."""
    route = s.routes[r]
    require(ABORTS and not NO_ABORT_ACROSS_ANSWER and is_up(s) and route.stage is Stage.HAS_PARAMS)
    require(s.prefill.requests[r].status is Status.FINISHED and not route.aborted_after_answer)
    cover("abort", phase_of(s, r))
    drive("prefill.abort", NAMES[r])
    say("router", f"aborts {NAMES[r]} on P, but P's answer has already left")
    route.aborted_after_answer = True
    engine_core.abort(s, P, r)


@action(r=IDS)
def client_leaves_decode(s: State, r: int) -> None:
    require(ABORTS and is_up(s))
    if s.pulls[r].do_remote_prefill:
        _require_release_is_allowed(s)
    elif s.decode.requests[r].awaits_recving:
        require(not NO_ABORT_WHILE_LOADING)
        # If D does not wait for the load, it goes idle with that queued behind the handshake.
        require(ABORT_HOLDS_LOAD or s.handshake is Handshake.DONE or not NO_ABORT_BEFORE_HANDSHAKE)
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)
    forget(s)


@action(r=REQUESTS)
def decode_rejects(s: State, r: int) -> None:
    """notify_kv_transfer_request_rejected adds a request that is aborted at once."""
    require(REJECTS and is_up(s) and s.peers is not Peers.D_IS_GONE)
    require(s.routes[r].stage is Stage.HAS_PARAMS and not s.decode.in_forward_pass)
    _require_release_is_allowed(s)
    cover("D rejects it", phase_of(s, r))
    drive("router.reject", NAMES[r])
    say("router", f"hands {NAMES[r]} to D, whose API server rejects it")
    s.routes[r].stage = Stage.AT_DECODE
    if REUSES_ID and r < 2:  # assign_request_id is not called on this path.
        if s.pulls[1 - r].was_rejected:
            require(not NO_ID_REUSE_WHEN_REJECTED)
            if not RELEASE_HAS_OWN_KEY:
                say("D", f"overwrites the release of {NAMES[1 - r]}, which has the same id")
                s.pulls[1 - r].need_recv[-1] = Recv.NONE
        s.pulls[r].was_rejected = True
    scheduler.add_request(s, D, r)
    scheduler.finish_request(s, D, r)
    forget(s)


def _require_release_is_allowed(s: State) -> None:
    require(not NO_ABORT_IN_DECODE_QUEUE)
    require(s.handshake is Handshake.DONE or not NO_ABORT_BEFORE_HANDSHAKE)
