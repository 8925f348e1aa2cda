"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring, view
from spec.connectors.offloading import actions, witnesses
from spec.connectors.offloading.protocol import PROTOCOL, State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases

__all__ = ["State", "actions", "witnesses"]

declare_properties(PROTOCOL)
view(PROTOCOL.view)

RELEASES = declare_releases("offloading")

_RECENT = RELEASES.since("0.29.0")

scenario("preemption", "two requests need two blocks each, of two", MAX_TOKENS=2, BLOCKS=2)
scenario(
    "shared-prompt",
    "three requests have two blocks, and two one prompt",
    _RECENT,
    RETRIES=1,
    BLOCKS=2,
)
scenario(
    "reset",
    "an operator preempts, and two prompts compete for one chunk of the tier",
    _RECENT,
    MAX_TOKENS=2,
    BLOCKS=3,
    PREEMPTS=True,
    SMALL_TIER=True,
)
scenario(
    "resumed-load",
    "an operator preempts, and the pool has no block to spare for a second load",
    MAX_TOKENS=2,
    BLOCKS=2,
    PREEMPTS=True,
    ABORTS=False,
)
scenario(
    "failed-copies",
    "a failed load ends its request",
    RELEASES.since("0.34.0"),
    COPIES_FAIL=True,
    SMALL_TIER=True,
    BLOCKS=2,
)
scenario(
    "recompute",
    "a failed load is recomputed, and two requests have one prompt",
    RELEASES.since("0.34.0"),
    REQUESTS=1,
    RETRIES=1,
    COPIES_FAIL=True,
    FAILURE_POLICY="recompute",
)
scenario(
    "refused-submits",
    "the worker refuses jobs, and a refused load is recomputed",
    RELEASES.since("0.36.0"),
    SUBMITS_FAIL=True,
    FAILURE_POLICY="recompute",
)
scenario(
    "quarantine",
    "stores time out, and the worker takes no more",
    RELEASES.since("0.36.0"),
    STORES_TIME_OUT=True,
    BLOCKS=2,
)
scenario(
    "store-on-preemption",
    "only a request that is preempted is stored",
    RELEASES.since("0.36.0"),
    STORE_TRIGGER="on_preemption",
    MAX_TOKENS=2,
    BLOCKS=2,
    PREEMPTS=True,
    COPIES_FAIL=True,
)
scenario(
    "zeroing",
    "the runner zeroes the blocks that a finished or a preempted request gives up",
    RELEASES.since("0.36.0"),
    ZEROES_BLOCKS=True,
    MAX_TOKENS=2,
    BLOCKS=2,
    ABORTS=False,
)
scenario(
    "worker-processes",
    "the worker polls between steps, and the engine takes input in one",
    RELEASES.since("0.34.0"),
    WORKER_PROCESSES=True,
    COPIES_FAIL=True,
    BLOCKS=2,
)

touring(not_on=["0.13.0"])  # Its manager shows nothing of the tier.
