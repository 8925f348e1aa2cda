"""The connectors that keep KV in an engine's own host memory or files."""

from typing import Any

from gen.rig.deployment import Deployment
from gen.rig.factory.entry import V1, Entry
from gen.rig.factory.source import vllm_has

# The options that are keys of Offloading's kv_connector_extra_config.
SETTINGS: dict[str, tuple[Any, ...]] = {
    "blocks_per_chunk": (1, 2),
    "eviction_policy": ("lru", "arc"),
    "store_trigger": ("on_compute", "on_preemption"),
    "offload_prompt_only": (True, False),
    "store_threshold": (0, 2),
    "sync_load_budget_bytes": (0, 2**30),
    "async_init": (False, True),
}
# These set up the engine. vLLM defers loads with HiSparse, and a hit then waits for its allocation.
_OPERATED: dict[str, tuple[Any, ...]]
_OPERATED = dict.fromkeys(("kv_events", "reset_connector", "defer_async_loads"), (False, True))
_OPERATED |= {"prefix_match_unit": (None, 16), "prefix_cache_retention_interval": (0, None, 128)}
_FILE_CALLS = {"file_store", "file_load", "file_lookup"}
OFFLOADING = {
    "kv_connector": "OffloadingConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"cpu_bytes_to_use": 2**30},
}
SIMPLE = {"kv_connector": "SimpleCPUOffloadConnector", "kv_role": "kv_both"}


def engine_refuses(deployment: Deployment) -> str | None:
    has_cached_states = deployment.model == "mamba" and deployment.enable_prefix_caching
    if "prefix_match_unit" in deployment.options and not has_cached_states:
        return "a hit ends inside a block only with a Mamba model's prefix cache"
    return None


def _cache_refuses(deployment: Deployment) -> str | None:
    """With a sliding window, prefix_match_unit only makes the connector's hashes finer."""
    if deployment.model == "sliding":
        return None
    interval = deployment.options.get("prefix_cache_retention_interval", 0)
    if interval or (interval is None and deployment.model != "mamba"):
        return "only windows are retained at intervals, and only they and Mamba states sparsely"
    return engine_refuses(deployment)


def refuses(deployment: Deployment) -> str | None:
    options, call = deployment.options, deployment.fault and deployment.fault[0]
    tier = options.get("tier", "cpu")
    if options.get("store_trigger") == "on_preemption":
        if not vllm_has(V1 + "offloading/store_triggers/on_preemption.py"):
            return "this release has no store_trigger"
        if (
            tier != "cpu"
            or deployment.model == "mamba"
            or not options.get("offload_prompt_only", 1)
        ):
            return "on_preemption takes only the CPU tier, no Mamba, and no offload_prompt_only"
    if options.get("store_threshold") and tier != "cpu":
        return "only the CPU tier has a store_threshold"
    if deployment.model == "mamba" and not deployment.enable_prefix_caching:
        return "Offloading needs prefix caching for a Mamba model"
    if tier == "tiering-canonical" and deployment.kernel_block_size and deployment.model != "mamba":
        return "a page of several kernel blocks has no canonical layout"
    if call in _FILE_CALLS and not (
        tier.startswith("tiering") or (tier, call) == ("fs", "file_lookup")
    ):
        return f"this tier makes no {call}"
    if call == "load" and options.get("sync_load_budget_bytes"):
        return "by design, a synchronous load that fails stops the engine"
    return _cache_refuses(deployment)


def _simple_refuses(deployment: Deployment) -> str | None:
    if not deployment.enable_prefix_caching:
        return "SimpleCPUOffload turns itself off without prefix caching"
    call = deployment.fault and deployment.fault[0]
    if call in ("pwritev", "preadv") and deployment.options.get("kv_offload_backend") != "disk":
        return f"only the disk backend calls {call}"
    return _cache_refuses(deployment)


ENTRIES = [
    Entry(
        "OffloadingConnector",
        "The CPU tier, files behind it, and files alone. Copies are held and failed. CUDA and"
        " cuFile are stand-ins; object and peer tiers are not run.",
        paths=(V1 + "offloading", "v1/kv_offload/"),
        configs={"offloading": OFFLOADING},
        adapter="gen.rig.adapters.offloading.adapter:OffloadingAdapter",
        stand_ins="gen.rig.adapters.offloading.stand_ins:apply",
        spec="offloading",
        spec_rows="all",
        config_rows="fewest",
        options={
            "tier": ("cpu", "tiering", "tiering-canonical", "fs"),
            **SETTINGS,
            **_OPERATED,
            "kv_events": (False, True, "self-describing"),
        },
        calls=dict.fromkeys(("store", "load"), ("raises", "fails"))
        | dict.fromkeys(sorted(_FILE_CALLS), ("raises",)),
        request_params=(
            {"max_offload_tokens": 72},
            {"max_load_tokens": 72, "kv_load_tiers": [{"medium": "cpu", "locality": "local"}]},
            # Malformed ones are ignored.
            {"max_load_tokens": "all", "kv_load_tiers": [1, {"medium": "tape"}, {"locality": 1}]},
        ),
        unsupported=refuses,
        suits=("engine", "async", "sync"),
    ),
    Entry(
        "SimpleCPUOffloadConnector",
        "Eager and lazy stores, in memory and on disk. Copies are held, and the file's calls fail.",
        paths=(V1 + "simple_cpu_offload_connector.py", "v1/simple_kv_offload/"),
        configs={"simple-cpu-offload": SIMPLE},
        adapter="gen.rig.adapters.simple_cpu_offload:SimpleAdapter",
        stand_ins="gen.rig.adapters.simple_cpu_offload:stand_ins",
        config_rows="all",
        options={"lazy_offload": (False, True), "kv_offload_backend": ("cpu", "disk"), **_OPERATED},
        calls=dict.fromkeys(("pwritev", "preadv"), ("raises",)),
        unsupported=_simple_refuses,
    ),
]
