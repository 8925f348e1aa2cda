"""The connector's mechanisms, and its switches."""

from model import param
from spec.frame.releases import switch
from spec.frame.sizes import CHUNKS, IDS, MAX_TOKENS, REQUESTS, refuse

COPIES_FAIL = param("COPIES_FAIL", False, meaning="a store or a load may fail")
SUBMITS_FAIL = param("SUBMITS_FAIL", False, meaning="the worker may refuse a store or a load")
STORES_TIME_OUT = param("STORES_TIME_OUT", False, meaning="the copy engine may give up on stores")
STORE_TRIGGER = param(
    "STORE_TRIGGER", "on_compute", ("on_compute", "on_preemption"), "store_trigger"
)
STORES_ON_PREEMPTION = STORE_TRIGGER == "on_preemption"
SMALL_TIER = param("SMALL_TIER", False, meaning="the CPU tier has one chunk, not one a prompt")
ZEROES_BLOCKS = param(
    "ZEROES_BLOCKS", False, meaning="the runner zeroes new blocks, as for a model with Mamba layers"
)
TIER_CHUNKS = 1 if SMALL_TIER else len(REQUESTS)

refuse(CHUNKS > 1, "CHUNKS")
# Then the order of a set of ids would decide who gets the chunk.
refuse(SMALL_TIER and len(IDS) > 2, "SMALL_TIER with more than two requests")
refuse(MAX_TOKENS > 1 and len(IDS) > 2, "MAX_TOKENS with more than two requests")
# With every chunk in quarantine a drain lasts until its block is reused, which is no leak.
refuse(STORES_TIME_OUT and len(IDS) > TIER_CHUNKS, "STORES_TIME_OUT with SMALL_TIER or RETRIES")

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
SURVIVES_REFUSED_SUBMIT = switch(
    "SURVIVES_REFUSED_SUBMIT", "a job that the worker refuses counts as failed", since="0.36.0"
)
QUARANTINES_CHUNKS = switch(
    "QUARANTINES_CHUNKS",
    "after a fatal store its chunk is never reused, and the worker refuses stores",
    since="0.36.0",
)
FLUSHES_ON_DEVICE = switch(
    "FLUSHES_ON_DEVICE",
    "a flush makes the compute stream wait for the store, and the host goes on",
    since="0.36.0",
)
FLUSHES_BEFORE_ZEROING = switch(
    "FLUSHES_BEFORE_ZEROING",
    "the V2 model runner calls handle_preemptions before it zeroes new blocks",
    since="0.36.0",
)
DRAINS_FINISHED = switch(
    "DRAINS_FINISHED",
    "a finished request is offered to the tier until it is stored or its block is reused",
    since="0.36.0",
)
HAS_STORE_TRIGGERS = switch("HAS_STORE_TRIGGERS", "store_trigger can be set", since="0.36.0")
RESERVES_FOR_LOADS = switch(
    "RESERVES_FOR_LOADS",
    "a load is admitted only if it leaves the blocks that earlier ones will still need",
    since="0.29.0",
)
SKIPPED_GO_FIRST = switch(
    "SKIPPED_GO_FIRST",
    "put-off and loading requests share one queue, skipped_waiting",
    since="0.29.0",
    until="0.31.0",
)

# For a mutant.
HOLDS_UNDER_STORE = param(
    "HOLDS_UNDER_STORE", True, meaning="without TRACKS_JOBS, a store delays its request's free"
)

refuse(ZEROES_BLOCKS and not TRACKS_JOBS, "ZEROES_BLOCKS on this release")
refuse(STORES_ON_PREEMPTION and not HAS_STORE_TRIGGERS, "on_preemption on this release")
