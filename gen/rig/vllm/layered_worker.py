"""A worker whose monitor runs the forward pass a layer at a time, by way of `run_layers`."""

from collections.abc import Callable
from typing import Any

from gen.rig.model import Work
from gen.rig.vllm import engine_core

_Base: Any = engine_core.Worker


class LayeredWorker(_Base):
    def forward(self) -> None:
        self.launch()

    def queue_pass(self, batch: list[Work]) -> Callable[[], None]:
        return lambda: None  # Each layer writes its own KV, between its two hooks.
