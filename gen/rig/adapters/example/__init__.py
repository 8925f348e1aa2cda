"""Gives ExampleConnector a folder of its own. Its transfers are synchronous, so none is held."""

from typing import Any

import safetensors.torch

from gen.rig.contract.built_in import BuiltIn


class ExampleAdapter(BuiltIn):
    def start(self) -> None:
        full = "Error while serializing: I/O error: No space left on device (os error 28)"
        self.faults.wrap(
            safetensors.torch, "save_file", raises=lambda: safetensors.SafetensorError(full)
        )

    def configure(self, config: dict[str, Any], loads: str) -> None:
        self.extra(config).setdefault("shared_storage_path", str(self.folder))
