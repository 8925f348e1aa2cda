"""The worker, with the KV layout that vllm-ascend's connector expects."""

import importlib
from dataclasses import replace
from typing import Any

import torch

from gen.rig import model
from gen.rig.adapters.ascend_mooncake import npu
from gen.rig.clock import Clock
from gen.rig.model import KVCache, Work
from gen.rig.vllm.engine_core import Worker
from gen.rig.vllm.executor import LAYERS


class AscendWorker(Worker):  # type: ignore[valid-type, misc]
    clock: Clock

    def __init__(self, vllm_config: Any) -> None:
        super().__init__(vllm_config)
        npu.connector_module().init_ascend_config(vllm_config)  # As NPUWorker does.
        # For the windows: when the last step began, and the one that had each request as finished.
        self.stepped_at = 0.0
        self.finished_at: dict[str, float] = {}

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """Bridge the layout as the NPU runner does, or the model would pass for a hybrid."""
        bridge = importlib.import_module("vllm_ascend.core.kv_cache_compat").bridge_attention_layout
        configs = super().get_kv_cache_layer_configs()
        return {name: replace(each, spec=bridge(each)) for name, each in configs.items()}

    def allocate(self, blocks: int) -> tuple[dict[str, Any], KVCache]:
        """Make a K and a V for each layer, which is all that older releases' connector takes."""
        shape = (blocks, self.block_size, model.HEADS, model.HEAD_SIZE)
        layers = {layer: (torch.zeros(shape), torch.zeros(shape)) for layer in LAYERS}
        return layers, KVCache([half.transpose(1, 2) for pair in layers.values() for half in pair])

    def run(self, scheduled: Any, batch: list[Work]) -> Any:
        self.stepped_at = self.clock.now
        self.finished_at |= dict.fromkeys(scheduled.finished_req_ids, self.clock.now)
        return super().run(scheduled, batch)
