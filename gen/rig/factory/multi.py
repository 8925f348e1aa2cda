"""MultiConnector, whose children bring their own adapters, options and faults."""

from typing import Any

from gen.rig.deployment import Deployment
from gen.rig.factory.entry import V1, Config, Entry
from gen.rig.factory.nixl import NIXL
from gen.rig.factory.offloading import OFFLOADING, SIMPLE
from gen.rig.factory.source import vllm_has

CACHES = "gen.rig.adapters.multi.caches"


def of(*children: Config) -> Config:
    extra: dict[str, Any] = {"connectors": list(children)}
    return {
        "kv_connector": "MultiConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": extra,
    }


def _cache(name: str) -> Config:
    return {"kv_connector": name, "kv_connector_module_path": CACHES, "kv_role": "kv_both"}


def _refuses(deployment: Deployment) -> str | None:
    if "load_policy" in deployment.options and not vllm_has(
        V1 + "multi_connector.py", "range_aware"
    ):
        return "this release has no load_policy"
    return None


ENTRIES = [
    Entry(
        "MultiConnector",
        "NIXL beside Offloading, both offloading connectors, two caches that hold blocks and load"
        " ranges, and NIXL beside one of those. Any other children that run by themselves.",
        paths=(V1 + "multi_connector.py",),
        configs={
            "multi-offloading": of(OFFLOADING, SIMPLE),
            "multi-caches": of(_cache("ShortCache"), _cache("RangeCache")),
            "multi-nixl": of(NIXL, _cache("RangeCache")) | {"kv_role": "kv_producer"},
        },
        adapter="gen.rig.adapters.multi.adapter:MultiAdapter",
        spec="multi",
        child_specs=("nixl-pull", "offloading"),
        spec_rows="all",
        shares_calls=True,
        options={"load_policy": (None, "range_aware")},
        unsupported=_refuses,
        suits=(),  # It does what its children do.
    )
]
