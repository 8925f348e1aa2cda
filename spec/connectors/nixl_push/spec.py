"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring, view
from spec.connectors.nixl_push import actions, windows, witnesses
from spec.connectors.nixl_push.protocol import PROTOCOL
from spec.connectors.nixl_push.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import Settings, declare_releases

__all__ = ["State", "windows", "witnesses"]

declare_properties(PROTOCOL, actions.time_passes)
view(PROTOCOL.view)

RELEASES = declare_releases("nixl-push")

_SMALL: Settings = {"ROUTING": "concurrent", "WARM": True, "SLOW_WORLD": False}

scenario(
    "sequential",
    "D gets P's answer, and one request waits on D while the other loads",
    BLOCKS=2,
    WARM=True,
)
scenario(
    "concurrent",
    "D gets each request while P still has it, with one block on each side",
    ROUTING="concurrent",
    SLOW_WORLD=False,
)
scenario(
    "busy-engines",
    "one request, with other traffic and handshakes that may fail",
    REQUESTS=1,
    OTHER_TRAFFIC=True,
    HANDSHAKES_FAIL=True,
)
scenario(
    "refused-notifications",
    "one request, and nixl raises as it is given a heartbeat or a registration",
    REQUESTS=1,
    WARM=True,
    NOTIFS_FAIL=True,
)

scenario(
    "async-prefill",
    "P schedules ahead of its worker, and D has the request meanwhile",
    ASYNC="prefill",
    **_SMALL,
)
scenario("async-decode", "the same for D", ASYNC="decode", **_SMALL)
scenario(
    "worker-processes",
    "workers poll between steps, and an engine takes input in one",
    RELEASES.since("0.34.0"),
    REQUESTS=1,
    WARM=True,
    WORKER_PROCESSES=True,
)

touring(steps=60)
