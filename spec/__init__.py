"""The protocols, by the names that `python -m model.check` takes."""

SPECS = {
    "nixl-pull": "spec.nixl_pull",
    "nixl-push": "spec.nixl_push",
    "lmcache-mp": "spec.lmcache_mp",
    "ascend-mooncake": "spec.ascend_mooncake",
    "mooncake": "spec.mooncake",
    "offloading": "spec.offloading",
    "multi": "spec.multi",
    "contract": "spec.contract",
}
