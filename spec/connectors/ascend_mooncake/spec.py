"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring, view
from spec.connectors.ascend_mooncake import actions, lemmas, witnesses
from spec.connectors.ascend_mooncake.protocol import PROTOCOL
from spec.connectors.ascend_mooncake.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases

__all__ = ["State", "lemmas", "witnesses"]

declare_properties(PROTOCOL, actions.time_passes)
view(PROTOCOL.view)

releases = declare_releases("ascend-mooncake")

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
# A trace that waits for the ACK runs alike on every release.
scenario(
    "late-report", "D reports a read only after P's ACK", REQUESTS=1, REPORTS_BEFORE_DONE=False
)
scenario(
    "rejections",
    "one request is not streamed, so an abort or an error on D ends in a rejection",
    releases.since("0.29.0"),
    REQUESTS=1,
    STREAMS=False,
)
scenario(
    "worker-processes",
    "two requests queue, and an engine takes input in a step",
    releases.since("0.35.0"),
    WORKER_PROCESSES=True,
)

touring(steps=60, at_least=1, also_on=["ascend-0.13.0"])
