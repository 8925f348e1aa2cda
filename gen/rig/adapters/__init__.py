"""One package for each bundled connector: its transport, and how the rig holds that back."""

from gen.rig import contract


def transport_module(connector: str) -> str:
    """The module whose TRANSPORT is the connector's part of the rig."""
    if connector == contract.NAME:
        return "gen.rig.contract.transport"
    return f"gen.rig.adapters.{connector.replace('-', '_')}"
