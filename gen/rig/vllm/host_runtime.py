"""Importing this registers a runtime with which vLLM's CPUOffloadingWorker needs no GPU."""

from typing import Any

import torch
from vllm.platforms import PlatformEnum
from vllm.v1.kv_offload.cpu.engines.torch import TorchCopyEngine, TorchEngineConfig
from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities
from vllm.v1.kv_offload.cpu.platforms.factory import DeviceRuntimeFactory

from gen.rig.vllm import host_copy


class HostRuntime(DeviceRuntime):
    capabilities = RuntimeCapabilities(cpu_offload=True, shared_region=True, async_init=True)

    def create_copy_engine(self, *, device_to_cpu: bool, **_: Any) -> Any:
        config = TorchEngineConfig(torch.cuda, host_copy.swap_blocks_batch)
        return TorchCopyEngine(config, device_to_cpu=device_to_cpu)


DeviceRuntimeFactory.register(PlatformEnum.CPU, __name__, "HostRuntime")
