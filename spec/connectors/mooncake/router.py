"""What the router and its clients do. It makes up a transfer id, and gives it to both engines."""

from model import STRONG, action, choose, cover, drive, require, say
from spec.connectors.mooncake import assumed
from spec.connectors.mooncake.decode import D
from spec.connectors.mooncake.phases import Phase, decode_phase, prefill_phase
from spec.connectors.mooncake.prefill import P
from spec.connectors.mooncake.settings import (
    CHILDREN_SHARE_AN_ID,
    IDS_MAY_BE_SHARED,
    LAYERWISE,
    LEAVES_EARLY,
    NO_ABORT_AFTER_HOLD,
    NO_ABORT_IN_DECODE_QUEUE,
    NO_ABORT_IN_PREFILL_QUEUE,
    NO_CANCELLED_PREFILL,
    NO_PREEMPTION,
    PREFILL_ENDS_BY_LENGTH,
    PREFILL_GETS_REQUEST,
    QUEUED_ABORT_RELEASES,
    UNIQUE_TRANSFER_IDS,
)
from spec.connectors.mooncake.state import State
from spec.frame.children import CHILDREN, HAS_CHILDREN, is_child
from spec.frame.protocol import is_up
from spec.frame.router import ABORTS, STREAMS, deliver, reject_after_end
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import engine_core, scheduler
from spec.vllm.components import CORE
from spec.vllm.engine import Role, Status


def _send(s: State, role: Role, r: int, step: str) -> None:
    require(is_up(s))
    is_new = not (s.routes[r].to_prefill and s.routes[r].to_decode)
    is_in_use = r > 0 and (s.routes[0].to_prefill or s.routes[0].to_decode)
    if IDS_MAY_BE_SHARED and not UNIQUE_TRANSFER_IDS and is_new and is_in_use:
        s.routes[r].shares_id = choose((True, False))
    deliver(s, role, r, step, "transfer_of", s.transfer_of(r))


@action(r=REQUESTS, fairness=STRONG)
def router_sends_to_prefill(s: State, r: int) -> None:
    """Requests are alike, so P gets them in the order of their names."""
    require(not is_child(r))
    require(not s.routes[r].to_prefill and all(each.to_prefill for each in s.routes[:r]))
    s.routes[r].to_prefill = True
    if not PREFILL_ENDS_BY_LENGTH and choose((False, True)):
        drive("router.stop_at_once", NAMES[r])
        s.routes[r].stops = True
    _send(s, P, r, "router.submit")


@action(r=REQUESTS, fairness=STRONG)
def router_sends_to_decode(s: State, r: int) -> None:
    require(not (is_child(r) or s.routes[r].to_decode or s.routes[r].has_left))
    s.routes[r].to_decode = True
    _send(s, D, r, "router.hand_off")
    require(not (assumed.overtakes_too_far(s) or assumed.shares_a_message(s)))


@action(role=(P, D) if HAS_CHILDREN else (), fairness=STRONG)
def router_sends_children(s: State, role: Role) -> None:
    """One client's request, of which each API server makes a and b. P gets it first."""
    require(is_up(s) and engine_core.accepts_requests(role.engine(s)))
    require(s.routes[0].owes_decode if role is D else not s.routes[0].to_prefill)
    if role is D:
        drive("router.hand_off", "a")
    elif CHILDREN == "samples":
        drive("router.submit", "a", sibling="b")
    else:
        drive("router.submit", "a", next_prompt="b")
    say(
        "router",
        f"sends {role.name} a request with {'n = 2' if CHILDREN == 'samples' else 'two prompts'}"
        + ", whose children a and b have one transfer id" * CHILDREN_SHARE_AN_ID,
        at=CORE.add_request,
        to=role.scheduler,
    )
    engine_core.take_input(s, role)
    s.routes[1].shares_id = CHILDREN_SHARE_AN_ID
    for r in (0, 1):
        s.routes[r].to_prefill, s.routes[r].to_decode = True, role is D
        scheduler.add_request(s, role, r)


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
    is_unknown = not s.sends[s.transfer_of(r)].has_entry
    spares_queue = (
        NO_ABORT_IN_PREFILL_QUEUE and is_unknown if role is P else NO_ABORT_IN_DECODE_QUEUE
    )
    require(ABORTS and is_up(s) and not (is_queued and spares_queue))
    drive(step, NAMES[r])
    say("router", f"aborts {NAMES[r]} on {role.name}", at=CORE.abort_requests, to=role.scheduler)
    s.routes[r].has_left = True
    engine_core.abort(s, role, r)


@action(r=REQUESTS)
def client_leaves_prefill(s: State, r: int) -> None:
    """D never gets the request."""
    require(s.routes[r].owes_decode and not s.routes[r].is_lost)
    require(not (NO_ABORT_AFTER_HOLD and s.prefill.requests[r].awaits_sending))
    cover("abort on P", prefill_phase(s, r))
    _abort(s, P, r, "router.abort")


@action(r=REQUESTS)
def client_leaves_decode(s: State, r: int) -> None:
    require(s.decode.requests[r].is_live and not s.routes[r].has_left)
    require(LEAVES_EARLY or decode_phase(s, r) in (Phase.ANSWERED, Phase.DECODING))
    require(not assumed.rejection_would_be_late(s, r))
    cover("abort on D", decode_phase(s, r))
    _abort(s, D, r, "router.abort")
    require(not assumed.shares_a_message(s))


@action(r=() if STREAMS else REQUESTS, fairness=STRONG)
def decode_rejects(s: State, r: int) -> None:
    """The new request ends with no blocks, so D sends P a release, though it has pulled before."""
    require(is_up(s))
    cover("the rejection", decode_phase(s, r))
    reject_after_end(s, D, r)
    s.pulls[len(REQUESTS) + r].need_recv[-1] = QUEUED_ABORT_RELEASES
    require(not assumed.shares_a_message(s))


@action(r=REQUESTS)
def router_cancels_prefill(s: State, r: int) -> None:
    """It follows the abort on D. A router may also let the prefill run to its end."""
    route = s.routes[r]
    require((LAYERWISE or not NO_CANCELLED_PREFILL) and route.has_left and route.to_decode)
    require(s.prefill.requests[r].is_live and not route.is_cancelled)
    route.is_cancelled = True
    _abort(s, P, r, "prefill.abort")


@action
def prefill_is_preempted(s: State) -> None:
    """By a reset of the prefix cache, between two chunks. A full pool does the same."""
    require(LAYERWISE and not NO_PREEMPTION and is_up(s) and not s.prefill.in_forward_pass)
    require(any(request.status is Status.RUNNING for request in s.prefill.requests))
    drive("prefill.preempt")
    scheduler.preempt_running(s, P)
