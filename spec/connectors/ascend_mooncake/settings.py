"""The mechanisms that a scenario can enable, the switches of a release, and the assumptions."""

from model import param
from spec.frame.releases import assumption, switch
from spec.frame.router import STREAMS, rejection_of
from spec.frame.sizes import MAX_TOKENS, NAMES, REQUESTS, RETRIES, refuse

OTHER_TRAFFIC = param("OTHER_TRAFFIC", False, meaning="the engines serve other requests too")

refuse(MAX_TOKENS > 1 or RETRIES, "MAX_TOKENS or RETRIES")

# Each request's own read, and then the empty one that follows each one's rejection.
JOB_NAMES = (*NAMES[: len(REQUESTS)], *[rejection_of(r) for r in REQUESTS if not STREAMS])

# Switches.
TRACKS_IDS = switch(
    "TRACKS_IDS",
    "KVCacheTaskTracker ignores an id that is not in reqs_to_process",
    since="ascend-0.13.0",
)
RECORDS_EARLY_DONE = switch(
    "RECORDS_EARLY_DONE",
    "P puts a done with no hold in record_finished_requests",
    until="ascend-0.13.0",
)
RECORDS_RECEIVED = switch(
    "RECORDS_RECEIVED",
    "D puts each finished read in record_finished_requests",
    until="ascend-0.13.0",
)
REPORTS_BEFORE_DONE = switch(
    "REPORTS_BEFORE_DONE",
    "_handle_request updates D's tracker before it sends done",
    since="ascend-0.13.0",
)
TRACKS_BEFORE_READ = switch(
    "TRACKS_BEFORE_READ",
    "start_load_kv tracks an id before it queues the read",
    since="ascend-0.35.0rc1",
)
REPORTS_FAILED_READS = switch(
    "REPORTS_FAILED_READS",
    "_handle_request marks a failed read's blocks invalid",
    since="ascend-0.35.0rc1",
)
FINISH_QUEUES_EMPTY_READ = switch(
    "FINISH_QUEUES_EMPTY_READ",
    "D's request_finished queues a read of no blocks for a request that never got any",
    since="ascend-0.35.0rc1",
)

# Proposals.
DONE_NEEDS_HOLD = param(
    "DONE_NEEDS_HOLD", False, meaning="P ignores a done that is not in delayed_free_requests"
)
RECORDS_FORCE_FREED = param(
    "RECORDS_FORCE_FREED", False, meaning="P keeps a force-freed id, to swallow its done"
)

# For a mutant.
KEEPS_BLOCKS = param("KEEPS_BLOCKS", True, meaning="P's request_finished delays the free")

READS_BEAT_THE_TIMEOUT = assumption("READS_BEAT_THE_TIMEOUT", "no hold runs out before D has read")
DONE_BEATS_THE_TIMEOUT = assumption(
    "DONE_BEATS_THE_TIMEOUT", "no hold runs out while its done is on the way", until="ascend-0.13.0"
)
READS_SUCCEED = assumption("READS_SUCCEED", "no read fails", until="ascend-0.35.0rc1")
READS_OUTLAST_THEIR_STEP = assumption(
    "READS_OUTLAST_THEIR_STEP",
    "no read ends before the start_load_kv that queued it returns",
    until="ascend-0.35.0rc1",
)
NO_ABORT_WHILE_PREFILLING = assumption(
    "NO_ABORT_WHILE_PREFILLING",
    "no request is aborted on P from its first forward pass to its last",
    since="ascend-0.13.0",
)
NO_ABORT_AFTER_HOLD = assumption(
    "NO_ABORT_AFTER_HOLD", "no client leaves between the end of the prefill and the hand-off"
)
NO_ABORT_IN_DECODE_QUEUE = assumption(
    "NO_ABORT_IN_DECODE_QUEUE", "none is aborted in D's queue", until="ascend-0.35.0rc1"
)
NO_ABORT_WHILE_LOADING = assumption(
    "NO_ABORT_WHILE_LOADING", "none is aborted while D loads it", until="ascend-0.35.0rc1"
)
