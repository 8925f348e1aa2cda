"""How vLLM's scheduler and engine core differ by release."""

from model import param
from spec.frame.releases import assumption, on_releases, switch

FINISHES_UNALLOCATED = switch(
    "FINISHES_UNALLOCATED", "get_block_ids takes a request that has no blocks yet", since="0.9.1"
)
ABORT_SKIPS_FINISHED = switch(
    "ABORT_SKIPS_FINISHED", "finish_requests ignores a finished request", since="0.11.1"
)
ABORT_NEEDS_QUEUED = switch(
    "ABORT_NEEDS_QUEUED", "finish_requests raises for a request in neither queue", until="0.11.0"
)
ABORT_HOLDS_LOAD = switch(
    "ABORT_HOLDS_LOAD", "finish_requests keeps blocks until their load is reported", since="0.29.0"
)
ABORT_HOLDS_LOADED = param(
    "ABORT_HOLDS_LOADED", False, meaning="it keeps them even if the report has come already"
)
ABORT_DROPS_REPORT = switch(
    "ABORT_DROPS_REPORT", "it takes the id out of finished_recving_kv_req_ids", since="0.29.0"
)
DEFERS_BLOCK_FREE = param(
    "DEFERS_BLOCK_FREE", True, meaning="a consumer frees no block that a pass in flight may write"
)
ABORTS_BEFORE_OUTPUT = switch(
    "ABORTS_BEFORE_OUTPUT", "EngineCore.step drains the aborts before the output", since="0.13.0"
)
ASSERTS_SENT_IS_KNOWN = param(
    "ASSERTS_SENT_IS_KNOWN", True, meaning="_update_from_kv_xfer_finished raises on an unknown id"
)
on_releases(since="0.11.0", until="0.11.1", ASSERTS_SENT_IS_KNOWN=False)
HELD_BLOCKS_KEEP_STEPPING = switch(
    "HELD_BLOCKS_KEEP_STEPPING", "has_finished_requests counts delayed frees", since="0.29.0"
)
TAKES_INPUT_IN_STEP = switch(
    "TAKES_INPUT_IN_STEP", "_wait_for_output handles new requests and aborts", since="0.34.0"
)
POLLS_AFTER_FORWARD = switch(
    "POLLS_AFTER_FORWARD", "ActiveKVConnector polls again as a forward pass ends", since="0.35.0"
)
WORKER_PROCESSES = param(
    "WORKER_PROCESSES",
    False,
    meaning="workers poll between steps, and a step that waits for them takes input",
)
FREED_BLOCKS_FIRST = switch(
    "FREED_BLOCKS_FIRST", "BlockPool.free_blocks puts uncached blocks at the front", since="0.29.0"
)
FAILED_LOAD_IGNORES_HITS = switch(
    "FAILED_LOAD_IGNORES_HITS",
    "has_failed_kv_load turns each later lookup to a miss",
    since="0.36.0",
)
FAILED_SYNC_LOAD_PREEMPTS = switch(
    "FAILED_SYNC_LOAD_PREEMPTS", "_handle_invalid_blocks preempts a running request", since="0.36.0"
)
STEADY_TRAFFIC = assumption(
    "STEADY_TRAFFIC",
    "other requests keep an engine stepping while it holds finished blocks",
    until="0.29.0",
)
NO_ABORT_AFTER_LOAD = assumption(
    "NO_ABORT_AFTER_LOAD",
    "no request is aborted between its load's report and the next step",
    until="0.29.0",
)
