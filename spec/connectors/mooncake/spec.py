"""The spec as the checker loads it: its state, releases and scenarios."""

from model import scenario, touring
from spec.connectors.mooncake import outside, properties
from spec.connectors.mooncake.state import State
from spec.frame import safety
from spec.frame.releases import declare_releases

__all__ = ["State", "outside", "properties", "safety"]

declare_releases("mooncake")

scenario("one-request", "one request, whose client stays, in a slow world", REQUESTS=1, STALLS=True)
scenario("aborts", "one chunked request, whose client may leave", REQUESTS=1, CHUNKS=2, ABORTS=True)
scenario("queueing", "two requests wait for one block on each side, and may leave", ABORTS=True)
scenario(
    "batching",
    "two requests may share a pull and a write; D recomputes after a failure",
    BLOCKS=2,
    D_BLOCKS=2,
    RECOMPUTES=True,
)

touring(steps=50, at_least=2)
