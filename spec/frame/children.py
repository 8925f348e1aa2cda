"""A client's request of which the API server makes two for its engine, a and b.

A request has one kv_transfer_params, and so has its response. So P's API server answers with those
of one child, and D's gives them to both.
"""

from model import drive, param, require, say
from spec.frame import router
from spec.frame.router import ABORTS, STREAMS, Routed, Stage
from spec.frame.sizes import BLOCKS, REQUESTS, RETRIES, prompt_of, refuse
from spec.vllm import scheduler
from spec.vllm.components import CORE
from spec.vllm.engine import Role

CHILDREN = param(
    "CHILDREN",
    "none",
    ("none", "samples", "prompts"),
    "a and b are one client's request: with n = 2, or with a list of two prompts",
)
CHILDREN_HAVE_OWN_PARAMS = param(
    "CHILDREN_HAVE_OWN_PARAMS", False, meaning="the API servers pass on each child's parameters"
)
HAS_CHILDREN = CHILDREN != "none"
SHARE_PARAMS = HAS_CHILDREN and not CHILDREN_HAVE_OWN_PARAMS

refuse(HAS_CHILDREN and min(len(REQUESTS), BLOCKS) < 2, "CHILDREN with one request, or one block")
refuse(
    HAS_CHILDREN and (ABORTS or RETRIES or not STREAMS),
    "CHILDREN with ABORTS or RETRIES, or without STREAMS",
)


def is_child(r: int) -> bool:
    return HAS_CHILDREN and r < 2


def family_of(r: int) -> list[int]:
    """The request and its sibling, if it has one."""
    return [0, 1] if is_child(r) else [r]


def have_one_prompt(one: int, other: int) -> bool:
    return prompt_of(one) == prompt_of(other) or (CHILDREN == "samples" and one + other == 1)


def source_of(r: int) -> int:
    """The request on P whose answer this one has on D: the last sample, or the first prompt."""
    return int(CHILDREN == "samples") if SHARE_PARAMS and r < 2 else prompt_of(r)


def submit(s: Routed, prefill: Role, r: int) -> None:
    """As the router's. The API server sends an engine one child right after the other."""
    if not is_child(r):
        router.submit(s, prefill, r)
        return
    require(r == 0 and s.routes[0].stage is Stage.UNSENT and not prefill.engine(s).in_forward_pass)
    drive("router.submit", "a", **{"sibling" if CHILDREN == "samples" else "next_prompt": "b"})
    kind = "n = 2" if CHILDREN == "samples" else "two prompts"
    say(
        "router",
        f"sends P a request with {kind}, whose children are a and b",
        at=CORE.add_request,
        to=prefill.scheduler,
    )
    for child in (0, 1):
        s.routes[child].stage = Stage.AT_PREFILL
        scheduler.add_request(s, prefill, child)


def hand_off(s: Routed, decode: Role, r: int) -> None:
    router.hand_off(s, decode, r)
    if is_child(r):
        require(r == 0 and s.routes[1].stage is Stage.HAS_PARAMS)
        say(
            "router",
            "hands b to D with it" + ", with the same kv_transfer_params" * SHARE_PARAMS,
            at=CORE.add_request,
            to=decode.scheduler,
        )
        s.routes[1].stage = Stage.AT_DECODE
        scheduler.add_request(s, decode, 1)


def owes(s: Routed, r: int) -> bool:
    """As the router's. P's API server answers once both children have finished."""
    return all(router.owes(s, each) for each in family_of(r))
