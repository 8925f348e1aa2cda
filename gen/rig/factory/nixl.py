"""NIXL's connectors, which move KV from P to D: D reads it, or P writes it."""

from dataclasses import replace

from gen.rig.deployment import Deployment
from gen.rig.factory.entry import V1, Config, Entry
from gen.rig.factory.source import vllm_has

NIXL: Config = {"kv_connector": "NixlConnector", "kv_role": "kv_producer"}


def _unsupported_by_pull(deployment: Deployment) -> str | None:
    """By vLLM's compatibility matrix for NIXL, and by what its handshake refuses."""
    prefill, decode = deployment.block_size
    if prefill == decode:
        return None
    if prefill > decode or deployment.options.get("bidirectional"):
        return "NIXL reads no blocks that are larger than the reader's own"
    if deployment.model in ("sliding", "mamba"):
        return "NIXL needs equal block sizes for a hybrid model"
    if deployment.options.get("host_buffers"):
        return "NIXL needs equal block sizes with host buffers"
    prefill, decode = deployment.tensor_parallel_size
    is_sharded = prefill > decode and deployment.model != "mla"
    if is_sharded and vllm_has(V1 + "nixl/base_worker.py", '"block sizes are not supported"'):
        return "this NIXL needs equal block sizes to read from more ranks than it has"
    return None


def _unsupported_by_push(deployment: Deployment) -> str | None:
    return "NIXL's push mode needs equal block sizes" if len({*deployment.block_size}) > 1 else None


# nixl's other calls report no error once an agent has started, or have their status ignored.
_CALLS: dict[str, tuple[str, ...]] = {
    "recv_multipart": ("raises",),  # the side channel's, in a handshake
    "add_remote_agent": ("raises",),
    "prep_xfer_dlist": ("raises",),
    "make_prepped_xfer": ("raises",),
    "transfer": ("raises", "down"),
    "check_xfer_state": ("fails", "down"),
    "get_xfer_telemetry": ("raises",),
    "release_xfer_handle": ("raises",),
    "send_notif": ("raises",),
}
_OPTIONS = {"host_buffers": (False, True), "restarts": (None, "prefill", "decode")}
_PULL = Entry(
    "NixlConnector",
    "Reads by real nixl agents, held back and failed; host buffers, second turns that P reads,"
    " and peers that restart or sleep.",
    paths=(V1 + "nixl/", V1 + "ssm_conv_transfer_utils.py", "distributed/nixl_utils.py"),
    configs={"nixl-pull": NIXL},
    adapter="gen.rig.adapters.nixl_pull.adapter:NixlAdapter",
    spec="nixl-pull",
    spec_rows="all",
    config_rows="fewest",
    options=_OPTIONS | {"bidirectional": (False, True)},
    calls=_CALLS | {"check_remote_metadata": ("fails",)},
    unsupported=_unsupported_by_pull,
    packages=("nixl",),
    suits=("pair", "async"),
)
ENTRIES = [
    _PULL,
    replace(
        _PULL,
        name="NixlPullConnector",
        exercised="It is NixlConnector's class under its own name.",
        configs={},
    ),
    replace(
        _PULL,
        name="NixlPushConnector",
        exercised="Writes by real nixl agents, held back and failed; host buffers and restarted"
        " peers.",
        configs={"nixl-push": {"kv_connector": "NixlPushConnector", "kv_role": "kv_producer"}},
        adapter="gen.rig.adapters.nixl_push.adapter:NixlPushAdapter",
        spec="nixl-push",
        shares_calls=True,
        options=_OPTIONS,
        calls=_CALLS,
        unsupported=_unsupported_by_push,
    ),
]
