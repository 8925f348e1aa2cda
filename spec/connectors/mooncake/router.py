"""What the router and its clients do. It makes up a transfer id, and gives it to both engines."""

from model import STRONG, action, choose, cover, drive, require, say
from spec.connectors.mooncake.decode import D
from spec.connectors.mooncake.phases import decode_phase, prefill_phase
from spec.connectors.mooncake.prefill import P
from spec.connectors.mooncake.settings import (
    LAYERWISE,
    NO_ABORT_AFTER_HOLD,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ABORT_IN_PREFILL_QUEUE,
    NO_CANCELLED_PREFILL,
    PREFILL_ENDS_BY_LENGTH,
    PREFILL_GETS_REQUEST,
    RELEASES_GO_ALONE,
    SAME_ORDER,
    transfer_of,
)
from spec.connectors.mooncake.state import State
from spec.frame.protocol import is_up
from spec.frame.router import ABORTS, deliver
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import engine_core
from spec.vllm.components import CORE
from spec.vllm.engine import Role, Status


def _send(s: State, role: Role, r: int, step: str) -> None:
    require(is_up(s))
    deliver(s, role, r, step, "transfer_of", transfer_of(r))


@action(r=REQUESTS, fairness=STRONG)
def router_sends_to_prefill(s: State, r: int) -> None:
    """Requests are alike, so P gets them in the order of their names."""
    require(not s.routes[r].to_prefill and all(each.to_prefill for each in s.routes[:r]))
    s.routes[r].to_prefill = True
    if not PREFILL_ENDS_BY_LENGTH and choose((False, True)):
        drive("router.stop_at_once", NAMES[r])
        s.routes[r].stops = True
    _send(s, P, r, "router.submit")


@action(r=REQUESTS, fairness=STRONG)
def router_sends_to_decode(s: State, r: int) -> None:
    require(not s.routes[r].to_decode and not s.routes[r].has_left)
    require(not SAME_ORDER or all(each.to_decode or each.has_left for each in s.routes[:r]))
    require(not (LAYERWISE and RELEASES_GO_ALONE and any(pull.need_recv[-1] for pull in s.pulls)))
    s.routes[r].to_decode = True
    _send(s, D, r, "router.hand_off")


@action(r=REQUESTS)
def prefill_misses_request(s: State, r: int) -> None:
    """The call fails, or P's API server turns it down."""
    require(not PREFILL_GETS_REQUEST and is_up(s) and s.routes[r].owes_prefill)
    drive("router.lose", NAMES[r])
    say("router", f"fails to get {NAMES[r]} to P")
    s.routes[r].to_prefill = s.routes[r].is_lost = True
    s.history.record_fault(r)


def _abort(s: State, role: Role, r: int, step: str) -> None:
    is_queued = role.engine(s).requests[r].status is Status.WAITING
    spares_queue = NO_ABORT_IN_PREFILL_QUEUE if role is P else NO_ABORT_IN_DECODE_QUEUE
    require(ABORTS and is_up(s) and not (is_queued and spares_queue))
    drive(step, NAMES[r])
    say("router", f"aborts {NAMES[r]} on {role.name}", at=CORE.abort_requests, to=role.scheduler)
    s.routes[r].has_left = True
    engine_core.abort(s, role, r)


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    """D never gets the request."""
    require(s.routes[r].owes_decode and not s.routes[r].is_lost)
    require(not NO_ABORT_AFTER_HOLD or s.prefill.requests[r].is_live)
    cover("abort on P", prefill_phase(s, r))
    _abort(s, P, r, "router.abort")


@action(r=REQUESTS)
def client_leaves_decode(s: State, r: int) -> None:
    require(s.decode.requests[r].is_live and not s.routes[r].has_left)
    is_queued = [each.status is Status.WAITING for each in s.decode.requests]
    require(not (LAYERWISE and RELEASES_GO_ALONE and is_queued[r] and sum(is_queued) > 1))
    cover("abort on D", decode_phase(s, r))
    _abort(s, D, r, "router.abort")


@action(r=REQUESTS)
def router_cancels_prefill(s: State, r: int) -> None:
    """It follows the abort on D. A router may also let the prefill run to its end."""
    route = s.routes[r]
    require((LAYERWISE or not NO_CANCELLED_PREFILL) and route.has_left and route.to_decode)
    require(s.prefill.requests[r].is_live and not route.is_cancelled)
    route.is_cancelled = True
    _abort(s, P, r, "prefill.abort")
