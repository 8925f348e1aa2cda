"""LMCacheMPConnector, on one engine, against LMCache's real MP server."""

import os

from gen.rig.adapters.lmcache_mp.server import NO_USAGE_TRACKING

os.environ.update(NO_USAGE_TRACKING)  # before LMCache is imported
os.environ.setdefault("LMCACHE_LOG_LEVEL", "WARNING")

from gen.rig.adapters.lmcache_mp.cluster import LMCacheMP

CLUSTER = LMCacheMP
