"""The windows of findings, told from outside events alone, and named as the spec's witnesses."""

from collections.abc import Callable
from typing import Any

from gen.rig.adapters.lmcache_mp.router import Phase

WINDOWS: dict[str, Callable[[Any], bool]] = {
    "AbortAfterAnswer": lambda cluster: Phase.AFTER_ANSWER in cluster.router.aborted_in,
    "AbortBeforeAnswer": lambda cluster: Phase.BEFORE_ANSWER in cluster.router.aborted_in,
    "AbortDuringLoad": lambda cluster: Phase.DURING_LOAD in cluster.router.aborted_in,
    "LockExpiresBeforeLoad": lambda cluster: cluster.server.expired_before_load,
}
