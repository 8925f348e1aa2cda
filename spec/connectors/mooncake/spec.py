"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring, view
from spec.connectors.mooncake import actions, witnesses
from spec.connectors.mooncake.protocol import PROTOCOL
from spec.connectors.mooncake.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases

__all__ = ["State", "witnesses"]

declare_properties(PROTOCOL, actions.time_passes)
view(PROTOCOL.view)

releases = declare_releases("mooncake")

scenario(
    "one-request",
    "one request, whose client stays, in a slow world",
    REQUESTS=1,
    ABORTS=False,
    STALLS=True,
)
scenario("aborts", "one chunked request, whose client may leave", REQUESTS=1, CHUNKS=2)
scenario("queueing", "two requests wait for one block on each side, and may leave")
scenario(
    "batching",
    "two requests may share a pull and a write; D recomputes after a failure",
    BLOCKS=2,
    D_BLOCKS=2,
    ABORTS=False,
    RECOMPUTES=True,
)
scenario(
    "layerwise",
    "one chunked request goes layer by layer, in a slow world that may lose its ack",
    releases.since("0.36.0"),
    LAYERWISE=True,
    REQUESTS=1,
    CHUNKS=2,
    STALLS=True,
    CONNECTIONS_LOST=True,
)
scenario(
    "layerwise-batching",
    "two requests may share a pull and a layer's write, and may leave",
    releases.since("0.36.0"),
    LAYERWISE=True,
    BLOCKS=2,
    D_BLOCKS=2,
)
scenario(
    "rejections",
    "two requests are not streamed, so an abort or an error on D ends in a rejection",
    releases.since("0.32.0"),
    STREAMS=False,
    BLOCKS=2,
    D_BLOCKS=2,
)
scenario(
    "few-senders",
    "three requests share P's two sender tasks",
    REQUESTS=3,
    BLOCKS=3,
    P_BLOCKS=1,
    D_BLOCKS=3,
    NUM_WORKERS=1,
    ABORTS=False,
    WRITES_FAIL=False,
)
scenario(
    "layerwise-rejections",
    "two requests that go layer by layer are not streamed",
    releases.since("0.36.0"),
    LAYERWISE=True,
    STREAMS=False,
    BLOCKS=2,
    D_BLOCKS=2,
)
scenario(
    "worker-processes",
    "two requests queue; workers poll between steps, and an engine takes input in one",
    releases.since("0.34.0"),
    WORKER_PROCESSES=True,
)

touring(steps=50, at_least=2)
