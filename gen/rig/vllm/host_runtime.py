"""Importing this registers a copy engine with which vLLM's CPUOffloadingWorker needs no GPU."""

import ctypes
from typing import Any

import numpy as np
from vllm.platforms import PlatformEnum
from vllm.v1.kv_offload.cpu.engines.base import CopyBatch, CopyEngine, CopyStream
from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities
from vllm.v1.kv_offload.cpu.platforms.factory import DeviceRuntimeFactory


class HostStream(CopyStream):
    """A copy has ended when `submit` returns, so there is never anything to wait for."""

    def submit(self, batch: CopyBatch, num_ops: int) -> None:
        for op in range(num_ops):
            ctypes.memmove(int(batch.dst_ptrs[op]), int(batch.src_ptrs[op]), int(batch.sizes[op]))

    def done(self) -> bool:
        return True

    def _do_nothing(self, *_: Any) -> None:
        pass

    wait_for = wait_for_compute = make_compute_wait = _do_nothing
    synchronize = abort = elapsed_seconds = _do_nothing


class HostEngine(CopyEngine):
    def new_stream(self) -> HostStream:
        return HostStream()

    def new_batch(self, num_ops: int) -> CopyBatch:
        sources, targets = np.empty((2, num_ops), np.uint64)
        return CopyBatch(sources, targets, np.empty(num_ops, np.int64))


class HostRuntime(DeviceRuntime):
    capabilities = RuntimeCapabilities(cpu_offload=True)

    def create_copy_engine(self, **_: Any) -> HostEngine:
        return HostEngine()


DeviceRuntimeFactory.register(PlatformEnum.CPU, __name__, "HostRuntime")
