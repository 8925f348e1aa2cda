"""The connector's mechanisms, and its switches."""

from model import param
from spec.frame.releases import switch
from spec.frame.sizes import ASYNC, CHUNKS, IDS, MAX_TOKENS, REQUESTS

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

TRACKS_JOBS = switch(
    "TRACKS_JOBS",
    "the scheduler half hears of each job's end, and holds no finished request's blocks",
    since="0.29.0",
)
FLUSHES_PREEMPTED = switch(
    "FLUSHES_PREEMPTED", "handle_preemptions waits for a preempted request's stores", since="0.29.0"
)
FLUSH_SKIPS_NEW_LOADS = switch(
    "FLUSH_SKIPS_NEW_LOADS", "a load of this same step is left out of that flush", since="0.33.0"
)
FENCES_EVERY_ALLOCATION = switch(
    "FENCES_EVERY_ALLOCATION",
    "update_state_after_alloc notes the blocks even if it has nothing to load",
    since="0.33.0",
)
LOOKUP_RESTARTS_STORES = switch(
    "LOOKUP_RESTARTS_STORES",
    "a lookup forgets which chunks were offered to the tier",
    since="0.33.0",
)
SURVIVES_FAILED_COPY = switch(
    "SURVIVES_FAILED_COPY", "a worker can report a job as failed", since="0.34.0"
)
SKIPPED_GO_FIRST = switch(
    "SKIPPED_GO_FIRST",
    "put-off and loading requests share one queue, skipped_waiting",
    since="0.29.0",
    until="0.31.0",
)
