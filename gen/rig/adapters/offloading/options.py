"""Turns a deployment's options into Offloading's own settings, and says what its tier keeps."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gen.rig.adapters.offloading import installed, sizes
from gen.rig.cluster import Cluster
from gen.rig.factory.offloading import SETTINGS, refuses

_TIERING = {"spec_name": "TieringOffloadingSpec", "secondary_tiers": [{"type": "fs"}]}
_ONE_WAY = [{"type": "fs", "access_mode": mode} for mode in ("write", "read")]  # in one folder
_TIERS: Mapping[str, dict[str, Any]] = {
    "cpu": {},
    "tiering": _TIERING,
    "tiering-canonical": _TIERING | {"canonical_layout": True, "secondary_tiers": _ONE_WAY},
    "fs": {"spec_name": "FSOffloadingSpec"},
}
_PEER = {
    "type": "PeerTier",
    "module_path": f"{__package__}.peer_tier",
    "backpressure": {
        "backpressure_cls": f"{__package__}.peer_tier.Detector",
        "policy_cls": "DropStorePolicy",
    },
}
_CPU_ONLY = ("cpu_bytes_to_use", "eviction_policy", "store_threshold", "async_init")


def applied(extra: dict[str, Any], cluster: Cluster, folder: Path) -> dict[str, Any]:
    """A kv_connector_extra_config with the options, a folder, and a size that tests can fill."""
    deployment, side = cluster.deployment, min(1, len(cluster.engines))
    options = deployment.options if deployment else {}
    extra = extra | _TIERS[options.get("tier", "cpu")]
    extra |= {key: value for key, value in options.items() if value in SETTINGS.get(key, ())[1:]}
    if options.get("kv_events") == "self-describing":
        extra["self_describing_kv_events"] = True
    if extra.get("spec_name") == "FSOffloadingSpec":
        index = {"fs_index_size": 2} if deployment and deployment.small_tier else {}
        others = {key: value for key, value in extra.items() if key not in _CPU_ONLY}
        if deployment and "blocks_per_chunk" in options:  # The other way to give it is in tokens.
            others["block_size"] = others.pop("blocks_per_chunk") * deployment.block_size[side]
        return {"root_dir": str(folder)} | index | others
    if tiers := extra.get("secondary_tiers"):
        files = {"root_dir": str(folder), "n_read_threads": 1, "n_write_threads": 1}
        files["enable_kv_events"] = bool(options.get("kv_events"))
        extra["secondary_tiers"] = [files | t if t.get("type") == "fs" else t for t in tiers]
        if "tier" in options and installed.HAS_PEER_INTERFACE:
            extra["secondary_tiers"].insert(0, dict(_PEER))
    # Only what the CPU tier has evicted is read from a secondary one.
    chunk = int(extra.get("blocks_per_chunk") or 1)
    most = sizes.tier_bytes(deployment, side, chunk, is_tight=bool(tiers))
    return extra | {"cpu_bytes_to_use": min(int(extra.get("cpu_bytes_to_use") or most), most)}


def of_scenario(
    cluster: Cluster, tier_chunks: int, store_trigger: str | None = None
) -> dict[str, Any]:
    """A bundled spec's kv_transfer_config. A deployment's options and size replace its own."""
    config = installed.kv_transfer_config(tier_chunks, store_trigger)
    if deployment := cluster.deployment:
        folder = Path(cluster.enter_context(tempfile.TemporaryDirectory(prefix="kvspec-")))
        own = {"store_trigger": store_trigger}
        takes_own = store_trigger and not refuses(
            replace(deployment, options={**deployment.options, **own})
        )
        config["kv_connector_extra_config"] = applied(own if takes_own else {}, cluster, folder)
    return config


def chunk_tokens(scheduler_half: Any) -> int:
    groups = scheduler_half.connector_scheduler.config.kv_group_configs
    return int(max(each.tokens_per_chunk for each in groups))


def stores_answers(worker_half: Any) -> bool:
    return not worker_half.connector_worker.spec.extra_config.get("offload_prompt_only", True)


def room(scheduler_half: Any, worker_half: Any) -> int:
    """How many blocks of a prompt it surely keeps."""
    extra = worker_half.connector_worker.spec.extra_config
    is_picky = extra.get("store_trigger") == "on_preemption" or extra.get("store_threshold", 0) > 1
    if is_picky or extra.get("access_mode", "readwrite") != "readwrite":
        return 0
    return capacity(scheduler_half, worker_half)


def capacity(scheduler_half: Any, worker_half: Any) -> int:
    """How many blocks of a prompt fit in its first tier."""
    spec, config = worker_half.connector_worker.spec, scheduler_half.connector_scheduler.config
    chunks = getattr(spec, "num_chunks", sizes.ROOMY_BLOCKS)  # Files have no limit.
    return int(chunks // len(config.kv_group_configs) * config.blocks_per_chunk)
