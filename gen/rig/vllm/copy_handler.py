"""Offloading's stock spec with handlers that need no GPU, for a release that has no job ids."""

from collections.abc import Iterator
from typing import Any

import torch
from vllm.v1.kv_offload.cpu import CPUOffloadingSpec
from vllm.v1.kv_offload.mediums import CPULoadStoreSpec, GPULoadStoreSpec
from vllm.v1.kv_offload.worker.worker import OffloadingHandler


class CopyHandler(OffloadingHandler):
    def __init__(self, sources: list[Any], targets: list[Any]) -> None:
        self._layers = list(zip(sources, targets, strict=True))
        self._finished: list[tuple[int, bool]] = []

    def transfer_async(self, job_id: int, spec: tuple[Any, Any]) -> bool:
        for source, target in self._layers:
            target[:, spec[1].block_ids] = source[:, spec[0].block_ids]
        self._finished.append((job_id, True))
        return True

    def get_finished(self) -> list[tuple[int, bool]]:
        finished, self._finished = self._finished, []
        return finished


class CopySpec(CPUOffloadingSpec):
    def get_handlers(self, kv_caches: dict[str, Any], _: Any) -> Iterator[tuple[Any, Any, Any]]:
        device = list(kv_caches.values())
        tier = [torch.zeros(2, self.num_cpu_blocks, *layer.shape[2:]) for layer in device]
        yield GPULoadStoreSpec, CPULoadStoreSpec, CopyHandler(device, tier)
        yield CPULoadStoreSpec, GPULoadStoreSpec, CopyHandler(tier, device)
