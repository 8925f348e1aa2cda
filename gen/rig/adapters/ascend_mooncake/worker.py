"""The worker, with the KV layout that vllm-ascend's connector expects."""

from collections.abc import Callable
from typing import Any

import torch

from gen.rig import model
from gen.rig.adapters.ascend_mooncake import npu
from gen.rig.clock import Clock
from gen.rig.model import KVCache, Work
from gen.rig.vllm.executor import LAYERS
from gen.rig.vllm.mixin_worker import Worker


class AscendWorker(Worker):
    clock: Clock

    def __init__(self, vllm_config: Any) -> None:
        super().__init__(vllm_config)
        npu.connector_module().init_ascend_config(vllm_config)  # As NPUWorker does.
        # For the windows: when the last step began, and each one that told of a finished request.
        self.stepped_at = 0.0
        self.told_at: dict[str, float] = {}

    def allocate(self, blocks: int) -> tuple[dict[str, Any], KVCache]:
        shape = (blocks, self.block_size, model.HEADS, model.HEAD_SIZE)
        layers = {layer: (torch.zeros(shape), torch.zeros(shape)) for layer in LAYERS}
        return layers, KVCache([half.transpose(1, 2) for pair in layers.values() for half in pair])

    def run(self, scheduled: Any, batch: list[Work]) -> Callable[[], Any]:
        self.stepped_at = self.clock.now
        self.told_at |= dict.fromkeys(scheduled.finished_req_ids, self.clock.now)
        return super().run(scheduled, batch)
