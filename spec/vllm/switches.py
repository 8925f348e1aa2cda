"""How vLLM's scheduler and engine core differ by release. The defaults are the newest release's."""

from model import assumption, param

FINISHES_UNALLOCATED = param(
    "FINISHES_UNALLOCATED", True, meaning="get_block_ids takes a request that has no blocks yet"
)
ABORT_SKIPS_FINISHED = param(
    "ABORT_SKIPS_FINISHED", True, meaning="finish_requests ignores a finished request"
)
ABORT_NEEDS_QUEUED = param(
    "ABORT_NEEDS_QUEUED", False, meaning="finish_requests raises for a request in neither queue"
)
ABORT_HOLDS_LOAD = param(
    "ABORT_HOLDS_LOAD", True, meaning="finish_requests keeps blocks until their load is reported"
)
ABORT_HOLDS_LOADED = param(
    "ABORT_HOLDS_LOADED", False, meaning="it keeps them even if the report has come already"
)
ABORT_DROPS_REPORT = param(
    "ABORT_DROPS_REPORT", True, meaning="it takes the id out of finished_recving_kv_req_ids"
)
DEFERS_BLOCK_FREE = param(
    "DEFERS_BLOCK_FREE", True, meaning="a consumer frees no block that a pass in flight may write"
)
ABORTS_BEFORE_OUTPUT = param(
    "ABORTS_BEFORE_OUTPUT", True, meaning="EngineCore.step drains the aborts before the output"
)
ASSERTS_SENT_IS_KNOWN = param(
    "ASSERTS_SENT_IS_KNOWN", True, meaning="_update_from_kv_xfer_finished raises on an unknown id"
)
HELD_BLOCKS_KEEP_STEPPING = param(
    "HELD_BLOCKS_KEEP_STEPPING", True, meaning="has_finished_requests counts delayed frees"
)
POLLS_AFTER_FORWARD = param(
    "POLLS_AFTER_FORWARD", True, meaning="ActiveKVConnector polls again as a forward pass ends"
)
FREED_BLOCKS_FIRST = param(
    "FREED_BLOCKS_FIRST", True, meaning="BlockPool.free_blocks puts uncached blocks at the front"
)
STEADY_TRAFFIC = assumption(
    "STEADY_TRAFFIC", "other requests keep an engine stepping while it holds finished blocks"
)
NO_ABORT_AFTER_LOAD = assumption(
    "NO_ABORT_AFTER_LOAD", "no request is aborted between its load's report and the next step"
)

_0_35 = {"STEADY_TRAFFIC": False, "NO_ABORT_AFTER_LOAD": False}
_0_29 = _0_35 | {"POLLS_AFTER_FORWARD": False}
_0_13 = {
    "ABORT_HOLDS_LOAD": False,
    "ABORT_DROPS_REPORT": False,
    "HELD_BLOCKS_KEEP_STEPPING": False,
    "POLLS_AFTER_FORWARD": False,
    "FREED_BLOCKS_FIRST": False,
}
_0_11_1 = _0_13 | {"ABORTS_BEFORE_OUTPUT": False}
_0_11_0 = _0_11_1 | {"ABORT_SKIPS_FINISHED": False, "ASSERTS_SENT_IS_KNOWN": False}
_0_9_1 = _0_11_1 | {"ABORT_SKIPS_FINISHED": False, "ABORT_NEEDS_QUEUED": True}

# A protocol's releases start from these.
VLLM = {
    "0.9.0.1": _0_9_1 | {"FINISHES_UNALLOCATED": False},
    "0.9.1": _0_9_1,
    "0.11.0": _0_11_0,
    "0.11.1": _0_11_1,
    "0.12.0": _0_11_1,
    "0.13.0": _0_13,
    **{f"0.{minor}.0": _0_29 for minor in range(29, 35)},
    "0.35.0": _0_35,
}
