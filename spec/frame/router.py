"""The proxy in front of the engines, with the clients behind it."""

from enum import Enum, auto
from typing import Protocol

from model import Record, drive, param, require, say
from spec.frame.sizes import NAMES, BlockId, prompt_of
from spec.vllm import engine_core, scheduler
from spec.vllm.components import CORE
from spec.vllm.engine import Cluster, Role
from spec.vllm.switches import NO_ABORT_AFTER_LOAD

ABORTS = param("ABORTS", True, meaning="clients may leave")


class Stage(Enum):
    UNSENT = auto()
    AT_PREFILL = auto()
    HAS_PARAMS = auto()  # P has answered with kv_transfer_params
    AT_DECODE = auto()
    DROPPED = auto()  # the client left before the hand-off


class Route(Record):
    """How far one client's request has come."""

    stage: Stage = Stage.UNSENT
    remote_block: BlockId | None = None  # as kv_transfer_params names it
    aborted_after_answer: bool = False
    retried: bool = False

    def receive_params(self, block: int | None) -> None:
        if self.stage is Stage.AT_PREFILL:
            self.stage = Stage.HAS_PARAMS
            self.remote_block = block


class Routed(Cluster, Protocol):
    routes: list[Route]


def send(s: Cluster, role: Role, r: int) -> None:
    """Send a request to an engine that serves it alone."""
    require(not role.engine(s).in_forward_pass)
    if prompt_of(r) == r:
        drive("router.submit", NAMES[r])
        say("router", f"sends {NAMES[r]}", at=CORE.add_request, to=role.scheduler)
    else:
        drive("router.submit", NAMES[r], prompt=NAMES[prompt_of(r)])
        say(
            "router",
            f"sends {NAMES[r]}, with the prompt of {NAMES[prompt_of(r)]}",
            at=CORE.add_request,
            to=role.scheduler,
        )
    scheduler.add_request(s, role, r)


def submit(s: Routed, prefill: Role, r: int, id_of: int | None = None) -> None:
    """Send a request to P. Requests are alike, so they come in the order of their names."""
    require(s.routes[r].stage is Stage.UNSENT and not prefill.engine(s).in_forward_pass)
    require(r == 0 or s.routes[r - 1].stage is not Stage.UNSENT)
    if id_of is None:
        drive("router.submit", NAMES[r])
        say("router", f"sends {NAMES[r]} to P", at=CORE.add_request, to=prefill.scheduler)
    else:
        drive("router.submit", NAMES[r], client_id=NAMES[id_of])
        say(
            "router",
            f"sends {NAMES[r]} to P, with the id of {NAMES[id_of]}",
            at=CORE.add_request,
            to=prefill.scheduler,
        )
    s.routes[r].stage = Stage.AT_PREFILL
    scheduler.add_request(s, prefill, r)


def hand_off(s: Routed, decode: Role, r: int) -> None:
    require(s.routes[r].stage is Stage.HAS_PARAMS and not decode.engine(s).in_forward_pass)
    drive("router.hand_off", NAMES[r])
    say("router", f"hands {NAMES[r]} to D", at=CORE.add_request, to=decode.scheduler)
    s.routes[r].stage = Stage.AT_DECODE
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
