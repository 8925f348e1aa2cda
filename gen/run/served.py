"""What real servers run: which tests, with which connectors and layouts, and why not the rest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The specs whose transfers and messages can be held in a server.
TRANSPORTS = {
    "mooncake": "gen.rig.serve.mooncake:ServedMooncake",
    "multi": "gen.rig.serve.multi:ServedMulti",
    "nixl-pull": "gen.rig.serve.nixl:ServedPull",
    "nixl-push": "gen.rig.serve.nixl:ServedPush",
    "offloading": "gen.rig.serve.offloading:ServedOffloading",
}
ANY_CONNECTOR = "gen.rig.serve.any_connector:ServedConnector"
_START = re.compile(r"cluster\.start\((.*?)\)(?: *#.*?)?\n *(cluster\.warm_up\(\))?", re.DOTALL)
_CANNOT_FORCE = {  # by what a test's source has
    r"zeroes_blocks=True": "vLLM zeroes no blocks for the servers' model",
    r"cluster\.(deployment|connector_class) =": "its deployment exists only in the rig",
    r"transfers\.fail": "no adapter reaches into a server, to fail a load",
    r"pass_timeouts": "no adapter reaches into a server, to move the connector's clock",
    r"time_out_stores": "no gate makes a server's copy engine time out",
}


@dataclass(frozen=True)
class ServerLayout:
    """How the contract's tests are served. With several ranks or stages, only a few are."""

    label: str
    config: Mapping[str, Any] = field(hash=False)
    ranks: int = 1
    stages: int = 1  # of P, or of the one engine

    @property
    def is_parallel(self) -> bool:
        return self.ranks * self.stages > 1

    def __str__(self) -> str:
        return self.label + "-tp2" * (self.ranks > 1) + "-pp2" * (self.stages > 1)


def layouts(users: Mapping[str, Any] | None) -> list[ServerLayout]:
    """Those of the user's config, or else what the specs' own tests leave out."""
    if users:
        label = str(users["kv_connector"])
        return [
            ServerLayout(label, users),
            ServerLayout(label, users, ranks=2),
            ServerLayout(label, users, stages=2),
        ]

    def pair(name: str, **extra: Any) -> dict[str, Any]:
        return {"kv_connector": name, "kv_role": "kv_producer", "kv_connector_extra_config": extra}

    mooncake = pair("MooncakeConnector", mooncake_protocol="tcp")
    offloading = pair("OffloadingConnector", cpu_bytes_to_use=2**24) | {"kv_role": "kv_both"}
    return [
        ServerLayout("mooncake", mooncake),
        ServerLayout("mooncake", mooncake, ranks=2),
        ServerLayout("mooncake", mooncake, stages=2),
        ServerLayout("nixl-pull", pair("NixlConnector"), stages=2),
        ServerLayout("nixl-push", pair("NixlPushConnector"), ranks=2),
        ServerLayout("nixl-push", pair("NixlPushConnector"), stages=2),
        ServerLayout("offloading", offloading, ranks=2),
        ServerLayout("offloading", offloading, stages=2),
    ]


def why_not(connector: str, source: str) -> str | None:
    """Why servers cannot take the steps of this test, as far as its source shows."""
    found = (why for pattern, why in _CANNOT_FORCE.items() if re.search(pattern, source))
    if connector in TRANSPORTS or connector == "contract":
        return next(found, None)
    return next(found, f"no gate holds the transfers and messages of {connector} in a server")


def beginning(source: str) -> tuple[str, bool]:
    """The settings of a test's `start`, and whether `warm_up` comes next."""
    found = _START.search(source)
    return ("".join(found[1].split()).rstrip(","), bool(found[2])) if found else ("", False)
