"""Lets Offloading's own workers run in one process, and without CUDA."""

import contextlib
import ctypes
import os
from collections import defaultdict
from typing import Any
from unittest import mock

import torch
from vllm.distributed import parallel_state

from gen.rig import environment
from gen.rig.vllm import host_copy
from gen.rig.vllm.stand_ins import OFFLOADING_HAS_JOBS, OFFLOADING_HAS_RUNTIMES

_CONNECTOR = "vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector"
_TIERS = "vllm.v1.kv_offload"
GDS = f"{_TIERS}.fs.gds.worker"


def apply(stack: contextlib.ExitStack, config: dict[str, Any]) -> dict[str, Any]:
    extra = dict(config.get("kv_connector_extra_config") or {})
    spec, is_on_cpu = extra.get("spec_name", "CPUOffloadingSpec"), environment.device() == "cpu"
    if not OFFLOADING_HAS_JOBS:  # It asks each layer for its backend, and there is no model.
        layers: dict[str, Any] = defaultdict(mock.Mock)
        stack.enter_context(
            mock.patch(f"{_CONNECTOR}.get_layers_from_vllm_config", return_value=layers)
        )
        if spec == "CPUOffloadingSpec" and is_on_cpu:
            extra |= {"spec_name": "CopySpec", "spec_module_path": "gen.rig.vllm.copy_handler"}
    elif spec == "FSOffloadingSpec":
        if is_on_cpu:
            _without_gpudirect(stack)
    else:
        _with_ranks_in_turn(stack, spec)
        if OFFLOADING_HAS_RUNTIMES:
            from gen.rig.vllm import host_runtime  # noqa: F401  # It registers itself.
        elif is_on_cpu:
            _without_cuda(stack)
    return config | {"kv_connector_extra_config": extra}


def _without_cuda(stack: contextlib.ExitStack) -> None:
    from vllm.v1.kv_offload.cpu.gpu_worker import SingleDirectionOffloadingHandler as Handler

    # Older releases assert that the cache is on an accelerator.
    accept_any = mock.patch.object(torch.Tensor, "is_xpu", True)(Handler.__init__)
    stack.enter_context(mock.patch.object(Handler, "__init__", accept_any))
    like_cuda = mock.Mock(**{f"is_{name}.return_value": False for name in ("cuda", "rocm", "xpu")})
    stack.enter_context(mock.patch(f"{_TIERS}.cpu.spec.current_platform", like_cuda))
    stack.enter_context(mock.patch(f"{_TIERS}.cpu.gpu_worker.HAS_TRITON", False))
    swap = host_copy.swap_blocks_batch
    stack.enter_context(mock.patch(f"{_TIERS}.cpu.gpu_worker.ops.swap_blocks_batch", swap))


def _with_ranks_in_turn(stack: contextlib.ExitStack, spec: str) -> None:
    """Ranks that share a region meet at a barrier before its file is unlinked."""
    from vllm.v1.kv_offload.cpu import shared_offload_region

    def open_region(barrier: Any = None, **keywords: Any) -> Any:
        region = shared_offload_region.SharedOffloadRegion(**keywords)
        if barrier and parallel_state.get_tp_group().is_last_rank:
            os.unlink(region.mmap_path)  # noqa: PTH108
        return region

    stack.enter_context(mock.patch(f"{_TIERS}.cpu.spec.SharedOffloadRegion", open_region))
    if spec == "TieringOffloadingSpec":
        stack.enter_context(mock.patch(f"{_TIERS}.tiering.spec._reject_workers_across_nodes"))


def _without_gpudirect(stack: contextlib.ExitStack) -> None:
    """cuFile's calls become plain reads and writes, and its handle a file descriptor."""

    def memory(address: int, size: int) -> Any:
        return (ctypes.c_char * size).from_address(address)

    calls: dict[str, Any] = dict.fromkeys(
        ("cuFileSetParameterBool", "cuFileDriverOpen", "cuFileDriverClose"), lambda *_: None
    )
    calls |= {
        "current_platform": mock.Mock(),
        "open_for_gds": os.open,
        "cuFileHandleRegister": int,
        "cuFileHandleDeregister": int,
        "cuFileRead": lambda fd, at, size, offset: os.preadv(fd, [memory(at, size)], offset),
        "cuFileWrite": lambda fd, at, size, offset: os.pwritev(fd, [memory(at, size)], offset),
    }
    stack.enter_context(mock.patch.multiple(GDS, **calls))
