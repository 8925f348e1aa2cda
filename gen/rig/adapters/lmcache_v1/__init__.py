"""LMCacheConnectorV1, whose engine and CPU tier are in the worker's own process."""

from gen.rig.adapters import lmcache_mp  # noqa: F401  # It clears LMCache's variables.
