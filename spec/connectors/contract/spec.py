"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring
from spec.connectors.contract import actions, witnesses
from spec.connectors.contract.protocol import PROTOCOL
from spec.connectors.contract.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases

__all__ = ["State", "witnesses"]

declare_properties(PROTOCOL, actions.hold_expires)

RELEASES = declare_releases("contract")

scenario("one-request", "a cache that loads in the background serves one request", REQUESTS=1)
scenario("one-block", "two requests compete for one block")
scenario("sync-loads", "the cache loads during the forward pass", LOADS="sync")
scenario("preemption", "a second token needs a second block", BLOCKS=2, MAX_TOKENS=2)
scenario("pair", "P hands two requests to D", PAIR=True)
scenario(
    "rejection",
    "P hands D a request that is not streamed, so an abort or an error there ends in a rejection",
    RELEASES.since("0.29.0"),
    PAIR=True,
    REQUESTS=1,
    STREAMS=False,
)
# Before, the request keeps its block, and so passes through other phases than these tours wait for.
scenario(
    "failed-sync-loads",
    "a synchronous load fails, and its request is preempted and recomputed",
    RELEASES.since("0.36.0"),
    LOADS="sync",
    SYNC_LOADS_FAIL=True,
    FAILURE_POLICY="recompute",
)
scenario(
    "worker-processes",
    "the worker polls the cache between steps, and the engine takes input in one",
    RELEASES.since("0.35.0"),
    WORKER_PROCESSES=True,
)

touring(steps=24, at_least=2)
