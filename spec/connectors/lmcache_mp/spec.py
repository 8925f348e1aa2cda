"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring, view
from spec.connectors.lmcache_mp import actions, lemmas, witnesses
from spec.connectors.lmcache_mp.protocol import PROTOCOL
from spec.connectors.lmcache_mp.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases

__all__ = ["State", "lemmas", "witnesses"]

declare_properties(PROTOCOL, actions.locks_expire)
view(PROTOCOL.view)

RELEASES = declare_releases("lmcache-mp")

scenario("one-block", "two requests compete for one block")
scenario("shared-prompt", "three requests have two blocks, and two one prompt", RETRIES=1, BLOCKS=2)
# With lmcache 0.4.6 either class blocks on the server, and can follow little of the other tours.
scenario(
    "built-in-class",
    "three requests have one block",
    RELEASES.until("lmcache-0.5.7.post1"),
    RETRIES=1,
)
scenario(
    "worker-processes",
    "two requests have two blocks, and the engine takes input in a step",
    RELEASES.since("0.35.0"),
    WORKER_PROCESSES=True,
    BLOCKS=2,
)

touring(steps=100, at_least=2)  # Each test starts a server, so they are few and long.
