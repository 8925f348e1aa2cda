"""The connector under test, as the command line names it."""

from __future__ import annotations

import functools
import json
import pkgutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gen.rig import causes, factory
from gen.rig.contract import built_in
from gen.rig.contract.adapter import Adapter
from gen.rig.contract.patience import Patience
from gen.rig.contract.watchdog import Hang, Watchdog
from gen.rig.errors import RigError

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster

DEFAULT_TIMEOUT_SECONDS = 10.0
TUTORIAL = {
    "kv_connector": "HandOffConnector",
    "kv_connector_module_path": "gen.tutorial.hand_off",
    "kv_role": "kv_both",
}
TUTORIAL_ADAPTER = "gen.tutorial.adapter:TutorialAdapter"


@dataclass
class Habits:
    """What it takes for the connector to load what it has stored. startup.py finds out."""

    needs_prefix_caching: bool = False
    store_seconds: float = 0  # from when the engine is at rest
    start_error: str | None = None  # It is empty once the connector has started.


@dataclass(frozen=True)
class Target:
    config: dict[str, Any]
    adapter: str | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    habits: Habits = field(default_factory=Habits)

    @functools.cached_property
    def watchdog(self) -> Watchdog:
        return Watchdog(self.timeout)

    @functools.cached_property
    def patience(self) -> Patience:
        return Patience(self.timeout)

    @property
    def name(self) -> str:
        return str(self.config["kv_connector"])

    def new_adapter(self, cluster: Cluster) -> Adapter:
        """The user's, or else the one that the table has for this config."""
        if not self.adapter:
            return built_in.for_config(self.config, cluster)
        try:
            with self.watchdog.starting("the adapter's import or constructor"):
                adapter = pkgutil.resolve_name(self.adapter)()
        except (Exception, SystemExit, Hang) as error:
            cause = causes.describe(error)
            raise RigError(f"--kv-adapter {self.adapter} cannot be made: {cause}") from None
        if not isinstance(adapter, Adapter):
            raise RigError(f"--kv-adapter {self.adapter} is not a gen.rig.contract.Adapter")
        return adapter


def ordinary(timeout: float = DEFAULT_TIMEOUT_SECONDS) -> dict[str, Target]:
    """The connectors of the factory, by the labels of their ordinary configs."""
    return {label: Target(config, None, timeout) for label, config in factory.configs().items()}


def parse(text: str | None, adapter: str | None, timeout: float) -> Target:
    if not 0 < timeout < float("inf"):
        raise RigError(f"--kv-timeout takes a positive number of seconds, not {timeout:g}")
    if text is None:
        return Target(TUTORIAL, adapter or TUTORIAL_ADAPTER, timeout)
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise RigError(f"--kv-transfer-config is not valid JSON: {error}") from None
    if not isinstance(config, dict) or not isinstance(config.get("kv_connector"), str):
        raise RigError('--kv-transfer-config must be a JSON object that names a "kv_connector"')
    return Target(config, adapter, timeout)
