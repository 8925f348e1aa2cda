"""The adapters that come with the rig, for the connectors of vLLM's factory."""

from __future__ import annotations

import functools
import pkgutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gen.rig import factory
from gen.rig.contract.adapter import Adapter
from gen.rig.store import Store
from gen.rig.windows import Windows

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster


class BuiltIn(Adapter, Store):
    """It starts nothing in its constructor, and keeps what the user's config already sets."""

    # Whether no thread of the connector gets anywhere between the rig's steps and releases. What is
    # stuck is then known to be so at once.
    holds_everything = False

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.faults = cluster, cluster.faults

    def start(self) -> None:
        """Start servers and patch libraries. It is called once, before the first `configure`.

        The cluster is an ExitStack. What enters it here is left after the engines have shut down.
        """

    def progress(self) -> int:
        """As a Transport's. It counts only with `holds_everything`."""
        return 0

    def windows(self) -> Windows:
        """Those of its connector's findings. Once reached, each holds to the end of the test."""
        return {}

    @property
    def options(self) -> dict[str, Any]:
        """Those that the deployment sets. Any other stays as the config has it."""
        return dict(self.cluster.deployment.options) if self.cluster.deployment else {}

    @functools.cached_property
    def folder(self) -> Path:
        """One for this test, which its engines share."""
        return Path(self.cluster.enter_context(tempfile.TemporaryDirectory(prefix="kvspec-")))

    @staticmethod
    def extra(config: dict[str, Any]) -> dict[str, Any]:
        """The config's own kv_connector_extra_config, to be changed in place."""
        extra = config["kv_connector_extra_config"] = config.get("kv_connector_extra_config") or {}
        return extra


def for_config(config: dict[str, Any], cluster: Cluster) -> BuiltIn:
    entry = factory.entry_of(config)
    kind: type[BuiltIn] = (
        pkgutil.resolve_name(entry.adapter) if entry and entry.adapter else BuiltIn
    )
    return kind(cluster)
