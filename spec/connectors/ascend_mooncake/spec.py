"""The spec as the checker loads it: its state, releases and scenarios."""

from model import scenario, touring
from spec.connectors.ascend_mooncake import lemmas, outside, properties
from spec.connectors.ascend_mooncake.state import State
from spec.frame import safety
from spec.frame.releases import declare_releases

__all__ = ["State", "lemmas", "outside", "properties", "safety"]

declare_releases("ascend-mooncake")

scenario("one-request", "one request, whose client stays", REQUESTS=1, ABORTS=False)
scenario("aborts", "one chunked request, whose client may leave", REQUESTS=1, CHUNKS=2)
scenario("queueing", "two requests share two blocks and D's one thread", BLOCKS=2, D_BLOCKS=2)
# On 0.13.0rc1, receiver-keeps-every-id would else be part of every other finding.
scenario(
    "busy-engines",
    "other traffic makes long steps and reuses blocks; D forgets what it has read",
    REQUESTS=1,
    OTHER_TRAFFIC=True,
    RECORDS_RECEIVED=False,
)
# A trace that waits for the ACK runs alike on both releases.
scenario(
    "late-report", "D reports a read only after P's ACK", REQUESTS=1, REPORTS_BEFORE_DONE=False
)

touring(steps=60, at_least=1)
