"""LMCacheMPConnector, on one engine, against LMCache's real MP server."""

import os

# Before LMCache is imported: its variables can name a coordinator or a telemetry endpoint.
for name in [each for each in os.environ if each.startswith("LMCACHE_")]:
    if name != "LMCACHE_LOG_LEVEL":
        del os.environ[name]
os.environ["LMCACHE_TRACK_USAGE"] = "false"
os.environ.setdefault("LMCACHE_LOG_LEVEL", "WARNING")

from gen.rig.adapters.lmcache_mp.transport import LMCacheMP  # noqa: E402

TRANSPORT = LMCacheMP
