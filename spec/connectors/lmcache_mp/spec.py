"""The spec as the checker loads it: its state, releases and scenarios."""

from model import scenario, touring
from spec.connectors.lmcache_mp import lemmas, outside, properties
from spec.connectors.lmcache_mp.state import State
from spec.frame import safety
from spec.frame.releases import declare_releases, on_releases

__all__ = ["State", "lemmas", "outside", "properties", "safety"]

on_releases(POLLS_AFTER_FORWARD=False)  # Neither class opts in to polling.
RELEASES = declare_releases("lmcache-mp")

scenario("one-block", "two requests compete for one block")
scenario("shared-prompt", "three requests have two blocks, and two one prompt", RETRIES=1, BLOCKS=2)
# The built-in class blocks on the server, so it can follow little of the other class's tours.
scenario(
    "built-in-class",
    "three requests have one block",
    RELEASES.until("lmcache-0.5.7.post1"),
    RETRIES=1,
)

touring(steps=100, at_least=2)  # Each test starts a server, so they are few and long.
