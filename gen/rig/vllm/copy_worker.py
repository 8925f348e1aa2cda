"""Offloading's stock spec with a worker that needs no GPU. `spec_module_path` names this module."""

import ctypes
from collections import defaultdict
from typing import Any

from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec


class CopyWorker(OffloadingWorker):
    """A job is done when its submission returns."""

    def __init__(self, kv_caches: Any) -> None:
        self._tensors = [each.tensor for each in kv_caches.tensors]
        self._pages: dict[tuple[int, int], bytes] = defaultdict(bytes)  # by tensor and chunk
        self._finished: list[Any] = []

    def submit_store(self, job_id: int, device: Any, tier: Any) -> bool:
        for page, address, size in self._pair(device, tier):
            self._pages[page] = ctypes.string_at(address, size)
        self._finished.append(TransferResult(job_id, True))
        return True

    def submit_load(self, job_id: int, tier: Any, device: Any, expedited: bool = False) -> bool:
        for page, address, size in self._pair(device, tier):
            ctypes.memmove(address, self._pages[page].ljust(size, b"\0"), size)
        self._finished.append(TransferResult(job_id, True))
        return True

    def get_finished(self) -> list[Any]:
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids: set[int]) -> None:
        pass

    def _pair(self, device: Any, tier: Any) -> list[tuple[tuple[int, int], int, int]]:
        """Each page of the tier, with the address and size of its page of the KV cache."""
        if hasattr(device, "ptrs"):
            places = list(zip(device.ptrs.tolist(), device.sizes.tolist(), strict=True))
        else:  # Older releases give block numbers.
            rows = [tensor[block] for tensor in self._tensors for block in device.block_ids]
            places = [(row.data_ptr(), row.nbytes) for row in rows]
        pages = [(t, int(chunk)) for t in range(len(self._tensors)) for chunk in tier.block_ids]
        return [(page, *place) for page, place in zip(pages, places, strict=True)]


class CopySpec(CPUOffloadingSpec):
    def get_worker(self, kv_caches: Any) -> CopyWorker:
        return CopyWorker(kv_caches)
