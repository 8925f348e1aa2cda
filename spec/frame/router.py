"""The proxy in front of the engines, with the clients behind it."""

from enum import Enum, auto
from typing import Any, Protocol

from model import Record, drive, param, require, say
from spec.frame.protocol import awaits_peer
from spec.frame.releases import switch
from spec.frame.sizes import NAMES, REQUESTS, BlockId, prompt_of
from spec.vllm import engine_core, scheduler
from spec.vllm.components import ASYNC_LLM, CORE
from spec.vllm.engine import Cluster, Role
from spec.vllm.switches import NO_ABORT_AFTER_LOAD

ABORTS = param("ABORTS", True, meaning="clients may leave")
STREAMS = param("STREAMS", True, meaning="clients ask for a stream, so no rejection follows an end")
NOTIFIES_REJECTION = switch(
    "NOTIFIES_REJECTION", "the API server tells the engine of a rejection", since="0.29.0"
)

# By the keyword of the rig's step.
_SHARED = {"prompt": "the prompt", "client_id": "the id", "transfer_of": "the transfer id"}


class Stage(Enum):
    UNSENT = auto()
    AT_PREFILL = auto()
    HAS_PARAMS = auto()  # P has answered with kv_transfer_params
    AT_DECODE = auto()
    DROPPED = auto()  # the client left before the hand-off
    LOST = auto()  # it was handed to a D that is gone


class Route(Record):
    """How far one client's request has come."""

    stage: Stage = Stage.UNSENT
    remote_block: BlockId | None = None  # as kv_transfer_params names it
    aborted_after_answer: bool = False
    retried: bool = False
    owes_rejection: bool = False

    def receive_params(self, block: int | None) -> None:
        if self.stage is Stage.AT_PREFILL:
            self.stage = Stage.HAS_PARAMS
            self.remote_block = block


class Routed(Cluster, Protocol):
    routes: list[Route]


def deliver(s: Cluster, role: Role, r: int, step: str, shares: str, other: int) -> None:
    """Add a request to an engine. Unless it is `other`, it shares that one's prompt or an id."""
    require(engine_core.accepts_requests(role.engine(s)))
    drive(
        step,
        NAMES[r],
        **({} if other == r else {shares: NAMES[other]}),
        **({} if STREAMS or step != "router.hand_off" else {"stream": False}),
    )
    say(
        "router",
        f"sends {NAMES[r]}"
        + f" to {role.name}" * (role.rig != "engine")
        + f", with {_SHARED[shares]} of {NAMES[other]}" * (other != r),
        at=CORE.add_request,
        to=role.scheduler,
    )
    engine_core.take_input(s, role)
    scheduler.add_request(s, role, r)


def send(s: Cluster, role: Role, r: int) -> None:
    """Send a request to an engine that serves it alone."""
    deliver(s, role, r, "router.submit", "prompt", prompt_of(r))


def submit(s: Routed, prefill: Role, r: int, id_of: int | None = None) -> None:
    """Send a request to P. Requests are alike, so they come in the order of their names."""
    require(s.routes[r].stage is Stage.UNSENT)
    require(r == 0 or s.routes[r - 1].stage is not Stage.UNSENT)
    s.routes[r].stage = Stage.AT_PREFILL
    deliver(s, prefill, r, "router.submit", "client_id", r if id_of is None else id_of)


def hand_off(s: Routed, decode: Role, r: int) -> None:
    require(
        s.routes[r].stage is Stage.HAS_PARAMS and engine_core.accepts_requests(decode.engine(s))
    )
    drive("router.hand_off", NAMES[r], **({} if STREAMS else {"stream": False}))
    say("router", f"hands {NAMES[r]} to D", at=CORE.add_request, to=decode.scheduler)
    s.routes[r].stage = Stage.AT_DECODE
    engine_core.take_input(s, decode)
    scheduler.add_request(s, decode, r)


def abort_on_prefill(s: Routed, prefill: Role, r: int) -> None:
    """AsyncLLM.abort on P. If P has just answered, the answer is dropped."""
    require(s.routes[r].stage in (Stage.AT_PREFILL, Stage.HAS_PARAMS))
    s.routes[r].stage = Stage.DROPPED
    abort(s, prefill, r)


def abort_on_decode(s: Routed, decode: Role, r: int) -> None:
    require(decode.engine(s).requests[r].is_live and not decode.engine(s).aborts_queue[r])
    require(not (NO_ABORT_AFTER_LOAD and decode.engine(s).requests[r].finished_recving))
    abort(s, decode, r)


def abort(s: Cluster, role: Role, r: int, names_engine: bool = True) -> None:
    require(ABORTS)
    when = " during the forward pass" if role.engine(s).in_forward_pass else ""
    drive("router.abort", NAMES[r])
    say(
        "router",
        f"aborts {NAMES[r]}" + f" on {role.name}" * names_engine + when,
        at=CORE.abort_requests,
        to=role.scheduler,
    )
    engine_core.abort(s, role, r)


def end_on_decode(s: Any, r: int, normally: bool) -> None:
    """For D's request_finished. A response that is not streamed ends in a rejection if it fails."""
    if NOTIFIES_REJECTION and not STREAMS:
        s.routes[r].owes_rejection = not normally


def reject_after_end(s: Any, decode: Role, r: int) -> None:
    """D gets the same kv_transfer_params under a new id, and aborts that request at once.

    The caller adds what its connector does for a request that ends with no blocks. The rig names
    that request as `rejection_of` does.
    """
    require(s.routes[r].owes_rejection and not decode.engine(s).in_forward_pass)
    drive("router.reject", NAMES[r])
    say(
        "router",
        f"has D's API server reject {NAMES[r]}, which has ended there and was not streamed",
        at=ASYNC_LLM.notify_kv_transfer_request_rejected,
        to=decode.scheduler,
    )
    s.routes[r].owes_rejection = False
    decode.engine(s).finished_req_ids = True


def rejection_of(r: int) -> str:
    return f"{NAMES[r]}-rejected"


def owes_rejection(s: Any) -> bool:
    """Whether one is on its way to D's engine. The router is then neither idle nor on time."""
    return any(route.owes_rejection for route in s.routes)


def owes(s: Routed, r: int) -> bool:
    """Whether it has yet to hand the request to D, or to have it rejected there."""
    return r in REQUESTS and (s.routes[r].stage is Stage.HAS_PARAMS or s.routes[r].owes_rejection)


def needs_handshake(s: Any, r: int) -> bool:
    """Whether D has been sent the request, and either engine still waits for the other about it."""
    return s.routes[prompt_of(r)].stage is Stage.AT_DECODE and awaits_peer(r, s.prefill, s.decode)


def has_answer(s: Routed) -> bool:
    """Whether it has an answer of P's that it has yet to hand to D."""
    return any(route.stage is Stage.HAS_PARAMS for route in s.routes)


def AnswerDropped(s: Any) -> bool:
    """A witness, for `sometimes` in a spec with a P."""
    return any(
        route.stage is Stage.DROPPED and s.prefill.requests[r].awaits_sending
        for r, route in enumerate(s.routes)
    )
