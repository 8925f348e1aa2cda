"""The protocols, by the names that `python -m model.check` takes."""

SPECS = {
    "nixl-pull": "spec.connectors.nixl_pull.spec",
    "nixl-push": "spec.connectors.nixl_push.spec",
    "lmcache-mp": "spec.connectors.lmcache_mp.spec",
    "ascend-mooncake": "spec.connectors.ascend_mooncake.spec",
    "mooncake": "spec.connectors.mooncake.spec",
    "offloading": "spec.connectors.offloading.spec",
    "multi": "spec.connectors.multi.spec",
    "contract": "spec.connectors.contract.spec",
}
