"""The two connectors to LMCache, whose own pins keep it out of `make test`."""

from packaging.version import Version

from gen.rig.deployment import Deployment
from gen.rig.factory.entry import V1, Entry, Versions

# The adapter then works around three findings, one of which ends nearly every run.
AVOIDS_BUGS = "avoids_lmcache_bugs"


def _unsupported(deployment: Deployment) -> str | None:
    if "mamba" in deployment.model:
        return "it takes only one cache group"
    if deployment.kernel_block_size:
        return "lmcache 0.4.6 does not know vLLM's KV layout, and is given whole blocks"
    return None


def _v1_unsupported(deployment: Deployment) -> str | None:
    if deployment.speculative_method:
        return "lmcache 0.4.6 calls use_eagle, which vLLM no longer has, and turns itself off"
    if "mla" in deployment.model and max(deployment.tensor_parallel_size) > 1:
        return "its first rank broadcasts MLA's KV, and the rig's ranks take turns"
    return _unsupported(deployment)


def _has(versions: Versions, package: str, least: str) -> bool:
    return package in versions and Version(versions[package]) >= Version(least)


def _mp_mismatch(versions: Versions) -> str | None:
    is_too_old = _has(versions, "vllm", "0.36.0") and not _has(versions, "lmcache", "0.5.8")
    return "needs lmcache 0.5.8 on this vLLM" if is_too_old else None


def _mp_unsupported_with(versions: Versions, deployment: Deployment) -> str | None:
    """Where vLLM's class cannot load, the spec's rig runs LMCache's."""
    if _mp_mismatch(versions) and deployment.speculative_method == "eagle":
        return "LMCache's own class predates vLLM's block hashes for EAGLE"
    return None


def _v1_mismatch(versions: Versions) -> str | None:
    return "has stand-ins only for lmcache 0.4" if _has(versions, "lmcache", "0.5") else None


ENTRIES = [
    Entry(
        "LMCacheConnectorV1",
        "In the matrix: synchronous stores and loads in LMCache's CPU tier, with a stand-in for"
        " its copy kernel. Not `use_native`, which needs lmcache 0.3.",
        paths=(V1 + "lmcache_connector.py", V1 + "lmcache_integration/"),
        configs={
            "lmcache": {
                "kv_connector": "LMCacheConnectorV1",
                "kv_role": "kv_both",
                "kv_connector_extra_config": {AVOIDS_BUGS: True},
            }
        },
        adapter="gen.rig.adapters.lmcache_v1.adapter:LMCacheAdapter",
        stand_ins="gen.rig.adapters.lmcache_v1.stand_ins:install",
        options={AVOIDS_BUGS: (True, False)},
        calls={"batched_get": ("fails",), "allocate": ("fails",)},
        unsupported=_v1_unsupported,
        suits=("engine", "sync"),
        packages=("lmcache",),
        mismatch=_v1_mismatch,
    ),
    Entry(
        "LMCacheMPConnector",
        "In the matrix, against LMCache's server: vLLM's class on 0.35.0. That of 0.36.0 needs"
        " lmcache 0.5.8, so LMCache's own runs there.",
        paths=(V1 + "lmcache_mp_connector.py", V1 + "lmcache_integration/"),
        configs={"lmcache-mp": {"kv_connector": "LMCacheMPConnector", "kv_role": "kv_both"}},
        adapter="gen.rig.adapters.lmcache_mp.adapter:LMCacheMPAdapter",
        spec="lmcache-mp",
        options={"blocks_per_chunk": (1, 2)},
        calls=dict.fromkeys(("LOOKUP", "COMMIT_STORE", "PREPARE_RETRIEVE"), ("raises",)),
        unsupported=_unsupported,
        unsupported_with=_mp_unsupported_with,
        packages=("lmcache",),
        mismatch=_mp_mismatch,
    ),
]
