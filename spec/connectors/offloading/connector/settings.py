"""The connector's mechanisms, and its switches. The defaults are the newest release's."""

from model import param
from spec.frame.sizes import ASYNC, CHUNKS, IDS, MAX_TOKENS, REQUESTS
from spec.vllm.switches import VLLM

ABORTS = param("ABORTS", True, meaning="clients may leave")
FAILURE_POLICY = param("FAILURE_POLICY", "fail", ("fail", "recompute"), "kv_load_failure_policy")
COPIES_FAIL = param("COPIES_FAIL", False, meaning="a store or a load may fail")
SMALL_TIER = param("SMALL_TIER", False, meaning="the CPU tier has one chunk, not one a prompt")
TIER_CHUNKS = 1 if SMALL_TIER else len(REQUESTS)

for _is_mixed, _problem in (
    (ASYNC != "none" or CHUNKS > 1, "ASYNC or CHUNKS"),
    # Then the order of a set of ids would decide who gets the chunk.
    (SMALL_TIER and len(IDS) > 2, "SMALL_TIER with more than two requests"),
    (MAX_TOKENS > 1 and len(IDS) > 2, "MAX_TOKENS with more than two requests"),
):
    if _is_mixed:
        raise ValueError(f"the model does not cover {_problem}")

TRACKS_JOBS = param(
    "TRACKS_JOBS",
    True,
    meaning="the scheduler half hears of each job's end, and holds no finished request's blocks",
)
FLUSHES_PREEMPTED = param(
    "FLUSHES_PREEMPTED", True, meaning="handle_preemptions waits for a preempted request's stores"
)
FLUSH_SKIPS_NEW_LOADS = param(
    "FLUSH_SKIPS_NEW_LOADS", True, meaning="a load of this same step is left out of that flush"
)
FENCES_EVERY_ALLOCATION = param(
    "FENCES_EVERY_ALLOCATION",
    True,
    meaning="update_state_after_alloc notes the blocks even if it has nothing to load",
)
LOOKUP_RESTARTS_STORES = param(
    "LOOKUP_RESTARTS_STORES", True, meaning="a lookup forgets which chunks were offered to the tier"
)
SURVIVES_FAILED_COPY = param(
    "SURVIVES_FAILED_COPY", True, meaning="a worker can report a job as failed"
)
SKIPPED_GO_FIRST = param(
    "SKIPPED_GO_FIRST",
    False,
    meaning="put-off and loading requests share one queue, skipped_waiting",
)

Switches = dict[str, bool | int | str]

_0_33: Switches = {"SURVIVES_FAILED_COPY": False}
_0_31: Switches = _0_33 | {
    "FLUSH_SKIPS_NEW_LOADS": False,
    "FENCES_EVERY_ALLOCATION": False,
    "LOOKUP_RESTARTS_STORES": False,
}
_0_29: Switches = _0_31 | {"SKIPPED_GO_FIRST": True}
_OWN: dict[str, Switches] = {
    "0.13.0": _0_31 | {"TRACKS_JOBS": False, "FLUSHES_PREEMPTED": False},
    "0.29.0": _0_29,
    "0.30.0": _0_29,
    "0.31.0": _0_31,
    "0.32.0": _0_31,
    "0.33.0": _0_33,
    "0.34.0": {},
    "0.35.0": {},
}
SWITCHES: dict[str, Switches] = {name: {**VLLM[name], **own} for name, own in _OWN.items()}


def since(first: str) -> list[str]:
    names = list(SWITCHES)
    return names[names.index(first) :]
