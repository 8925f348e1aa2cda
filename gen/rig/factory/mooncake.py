"""Mooncake's connectors: two between a P and a D, and one for its store."""

from typing import Any

from gen.rig.deployment import Deployment
from gen.rig.factory import children_of, multi
from gen.rig.factory.entry import V1, Config, Entry
from gen.rig.factory.offloading import engine_refuses
from gen.rig.factory.source import vllm_has

_ADAPTERS = "gen.rig.adapters.mooncake"
_LIBRARY: dict[str, Any] = {
    "packages": ("mooncake-transfer-engine-non-cuda",),
    "libraries": {
        "libibverbs.so.1": "libibverbs1",
        "libnuma.so.1": "libnuma1",
        "libcurl.so.4": "libcurl4",
    },
    "loopback_only": True,
}
_EVERY_WAY = ("fails", "raises", "down")

_SHARED = V1 + "mooncake/"
_SIDE_CHANNEL = {"connect": ("fails", "down"), "bootstrap_query": ("raises", "down")}
# Keys of kv_connector_extra_config, between a P and a D. The lease is as long as the rig's timeout.
OPTIONS: dict[str, tuple[Any, ...]] = {
    "kv_lease_duration": (None, 480),
    "mamba_checkpoint_backoff": (False, True),
    "layerwise_transfer_interval": (1, 2),
}


def pair_refuses(deployment: Deployment) -> str | None:
    if len({*deployment.block_size}) > 1:
        return "it cannot transfer between blocks of unequal sizes"
    if deployment.model == "mamba" and len({*deployment.tensor_parallel_size}) > 1:
        return "it cannot transfer Mamba states between unequal ranks"
    return None


def _config(name: str, role: str, **extra: Any) -> Config:
    return {"kv_connector": name, "kv_role": role, "kv_connector_extra_config": extra}


_LAYERWISE = _config("MooncakeConnector", "kv_producer", transfer_mode="layerwise")
_STORE = _config("MooncakeStoreConnector", "kv_both")


def _has_config(label: str) -> bool:
    has_layerwise = vllm_has(_SHARED + "mooncake_connector.py", "transfer_mode")
    return has_layerwise or label == "mooncake-request"


def _label_of(config: Config) -> str:
    extra = config.get("kv_connector_extra_config")
    is_layerwise = isinstance(extra, dict) and extra.get("transfer_mode") == "layerwise"
    is_layerwise |= "mooncake-layerwise" in map(_label_of, children_of(config))
    return "mooncake-layerwise" if is_layerwise else "mooncake-request"


def _store_refuses(deployment: Deployment) -> str | None:
    if deployment.model == "mamba" and not deployment.enable_prefix_caching:
        return "it refuses Mamba layers without prefix caching"
    if len({*deployment.block_size}) > 1:
        return "engines with other block sizes have other keys"
    if len({*deployment.tensor_parallel_size}) > 1 and "store_tp_size" not in deployment.options:
        return "engines with other numbers of ranks share a store only with store_tp_size"
    return engine_refuses(deployment)


ENTRIES = [
    Entry(
        "MooncakeConnector",
        "P's writes, by request and by layer, with the real transfer engine over TCP; by layer"
        " also beside the store. Not TENT.",
        paths=(_SHARED,),
        configs={
            "mooncake-request": _config("MooncakeConnector", "kv_producer"),
            "mooncake-layerwise": _LAYERWISE,
            "mooncake-with-store": multi.of(_LAYERWISE, _STORE) | {"kv_role": "kv_producer"},
        },
        adapter=f"{_ADAPTERS}.pair:PairAdapter",
        stand_ins=f"{_ADAPTERS}.stand_ins:for_engine",
        spec="mooncake",
        config_rows="fewest",
        has_config=_has_config,
        label_of=_label_of,
        options=OPTIONS,
        calls={"batch_transfer_sync_write": _EVERY_WAY, **_SIDE_CHANNEL},
        unsupported=pair_refuses,
        suits=("pair", "async"),
        **_LIBRARY,
    ),
    Entry(
        "MooncakePullConnector",
        "D's reads and their leases, with the real transfer engine over TCP. Not TENT.",
        paths=(_SHARED,),
        configs={"mooncake-pull": _config("MooncakePullConnector", "kv_producer")},
        adapter=f"{_ADAPTERS}.pair:PairAdapter",
        stand_ins=f"{_ADAPTERS}.stand_ins:for_engine",
        options={key: each for key, each in OPTIONS.items() if "layerwise" not in key},
        calls={"batch_transfer_sync_read": _EVERY_WAY, **_SIDE_CHANNEL},
        unsupported=pair_refuses,
        suits=("pair", "async"),
        **_LIBRARY,
    ),
    Entry(
        "MooncakeStoreConnector",
        "Stores, lookups and loads, with the real master, on one engine and between two.",
        paths=(V1 + "mooncake_store/", "distributed/mooncake_store.py"),
        configs={"mooncake-store": _STORE},
        adapter=f"{_ADAPTERS}.store:StoreAdapter",
        stand_ins=f"{_ADAPTERS}.stand_ins:for_store",
        options={
            "lookup": ("sync", "async", "prefetch"),
            "save_decode_cache": (False, True),
            "store_tp_size": (None, 2),
            "store_pp_size": (None, 2),
            "enable_offload": (False, True),
            "kv_events": (False, True),
            "reset_connector": (False, True),
            "prefix_match_unit": (None, 16),
        },
        request_params=({"max_offload_tokens": 72},),
        calls={
            "batch_is_exist": _EVERY_WAY,
            "batch_put_from_multi_buffers": _EVERY_WAY,
            "batch_get_into_multi_buffers": _EVERY_WAY,
        },
        unsupported=_store_refuses,
        suits=("engine", "pair", "async"),
        **_LIBRARY,
    ),
]
