"""The router, and the clients behind it."""

from model import STRONG, action, cover, require, say
from spec.connectors.nixl_push.actions.common import forget, is_up
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.phases import phase_of
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.settings import (
    ABORTS,
    IS_CONCURRENT,
    NO_ABORT_AFTER_PIN,
    NO_ABORT_BEFORE_ANSWER,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ID_REUSE_WHILE_HELD,
    REUSES_ID,
    SAME_ORDER,
)
from spec.connectors.nixl_push.state import State
from spec.frame import router
from spec.frame.router import Stage
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import engine_core
from spec.vllm.engine import Status


@action(r=REQUESTS)
def router_submits(s: State, r: int) -> None:
    require(is_up(s))
    if REUSES_ID and r == 1:
        is_gone = all(role.engine(s).requests[0].status is Status.UNKNOWN for role in (P, D))
        require(is_gone or not NO_ID_REUSE_WHILE_HELD)
        router.submit(s, P, r, id_of=0)
    else:
        router.submit(s, P, r)
    if IS_CONCURRENT:
        s.routes[r].receive_params(None)  # It makes them itself.


@action(r=REQUESTS, fairness=STRONG)
def router_hands_off(s: State, r: int) -> None:
    require(is_up(s))
    if IS_CONCURRENT and SAME_ORDER:
        require(all(s.routes[older].stage is not Stage.HAS_PARAMS for older in range(r)))
    router.hand_off(s, D, r)
    if REUSES_ID and r == 1:
        s.b_is_ahead = s.routes[0].stage is not Stage.AT_DECODE


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    require(ABORTS and is_up(s))
    require(s.prefill.requests[r].is_live or not NO_ABORT_AFTER_PIN)
    cover("abort before the hand-off", phase_of(s, r))
    router.abort_on_prefill(s, P, r)
    forget(s)


@action(r=REQUESTS)
def client_leaves_decode(s: State, r: int) -> None:
    """A concurrent router may have two connections open, and closes both."""
    require(ABORTS and is_up(s))
    is_on_prefill = s.prefill.requests[r].is_live
    if s.loads[r].do_remote_prefill:
        require(not NO_ABORT_IN_DECODE_QUEUE)
    else:
        require(not (is_on_prefill and NO_ABORT_BEFORE_ANSWER))
    cover("abort", phase_of(s, r))
    router.abort_on_decode(s, D, r)
    if is_on_prefill:
        say("router", f"aborts {NAMES[r]} on P too")
        engine_core.abort(s, P, r)
    forget(s)
