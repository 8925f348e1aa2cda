"""The spec as the checker loads it: its state, releases and scenarios."""

from model import release, scenario, touring
from spec.connectors.mooncake import outside, properties
from spec.connectors.mooncake.state import State
from spec.frame import safety
from spec.vllm.switches import VLLM

__all__ = ["State", "outside", "properties", "safety"]

# A release does without the assumption of each finding that it has fixed.
_0_35 = {
    "PULLS_SUCCEED": False,
    "NO_ABORT_IN_DECODE_QUEUE": False,
    "NO_ABORT_IN_PREFILL_QUEUE": False,
}
_0_34 = _0_35 | {
    "SWEEPS_ON_A_TIMER": False,
    "ABORT_NEEDS_ENTRY": True,
    "NO_ABORT_IN_PREFILL_QUEUE": True,
}
_0_32 = _0_34 | {"REMEMBERS_EXPIRED": False}
_0_30 = _0_32 | {"REPORTS_EMPTY_PULL": True, "NO_ABORT_IN_DECODE_QUEUE": True}
_0_29 = _0_30 | {"REPORTS_FAILED_PULL": False, "PULLS_SUCCEED": True}

for _name, _switches in {
    "0.29.0": _0_29,
    "0.30.0": _0_30,
    "0.31.0": _0_30,
    "0.32.0": _0_32,
    "0.33.0": _0_32,
    "0.34.0": _0_34,
    "0.35.0": _0_35,
}.items():
    release(_name, **VLLM[_name], **_switches)

scenario("one-request", "one request, whose client stays, in a slow world", REQUESTS=1, STALLS=True)
scenario("aborts", "one chunked request, whose client may leave", REQUESTS=1, CHUNKS=2, ABORTS=True)
scenario("queueing", "two requests wait for one block on each side, and may leave", ABORTS=True)
scenario(
    "batching",
    "two requests may share a pull and a write; D recomputes after a failure",
    BLOCKS=2,
    D_BLOCKS=2,
    RECOMPUTES=True,
)

touring(steps=50, at_least=2)
