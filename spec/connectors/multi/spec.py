"""The spec as the checker loads it: its state, properties, releases and scenarios."""

from model import scenario, touring, view
from spec.connectors.multi import actions, windows, witnesses
from spec.connectors.multi.protocol import PROTOCOL
from spec.connectors.multi.state import State
from spec.frame.properties import declare_properties
from spec.frame.releases import declare_releases

__all__ = ["State", "windows", "witnesses"]

declare_properties(PROTOCOL, actions.leases_end)
view(PROTOCOL.view)

RELEASES = declare_releases("multi")

scenario("nixl-first", "two requests compete for one block of D, and NIXL is asked first", BLOCKS=2)
scenario("offloading-first", "the same in the other order", BLOCKS=2, FIRST="offloading")
scenario(
    "failed-read",
    "NIXL fails, and the request is looked up again",
    REQUESTS=1,
    BLOCKS=2,
    D_BLOCKS=2,
    NIXL_FAILS=True,
    FAILURE_POLICY="recompute",
)
scenario(
    "failed-copy",
    "either child fails, and Offloading is asked first",
    RELEASES.since("0.30.0"),
    REQUESTS=1,
    FIRST="offloading",
    NIXL_FAILS=True,
    COPIES_FAIL=True,
    FAILURE_POLICY="recompute",
)
scenario(
    "range-aware",
    "the same under load_policy range_aware, where a failed load ends its request",
    RELEASES.since("0.36.0"),
    REQUESTS=1,
    FIRST="offloading",
    RANGE_AWARE=True,
    NIXL_FAILS=True,
    COPIES_FAIL=True,
)
scenario(
    "worker-processes",
    "workers poll both children between steps, and D takes input in one",
    RELEASES.since("0.34.0"),
    BLOCKS=2,
    FIRST="offloading",
    WORKER_PROCESSES=True,
)

touring(steps=50)
