"""The connector under test, as the command line names it."""

import json
import pkgutil
from dataclasses import dataclass
from typing import Any

from gen.rig.contract.adapter import Adapter
from gen.rig.errors import RigError

DEFAULT_TIMEOUT_SECONDS = 10.0
TUTORIAL = {
    "kv_connector": "HandOffConnector",
    "kv_connector_module_path": "gen.tutorial.hand_off",
    "kv_role": "kv_both",
}
TUTORIAL_ADAPTER = "gen.tutorial.adapter:TutorialAdapter"


@dataclass(frozen=True)
class Target:
    config: dict[str, Any]
    adapter: str | None = None
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    @property
    def name(self) -> str:
        return str(self.config["kv_connector"])

    def new_adapter(self) -> Adapter:
        if not self.adapter:
            return Adapter()
        try:
            adapter = pkgutil.resolve_name(self.adapter)()
        except Exception as error:
            raise RigError(f"--kv-adapter {self.adapter} cannot be made: {error!r}") from None
        if not isinstance(adapter, Adapter):
            raise RigError(f"--kv-adapter {self.adapter} is not a gen.rig.contract.Adapter")
        return adapter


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
