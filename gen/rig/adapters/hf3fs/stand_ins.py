"""Stands in for HF3FS's two streams and two Triton kernels, and keeps it from the process."""

import contextlib
import ctypes
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.hf3fs import hf3fs_connector
from vllm.distributed.kv_transfer.kv_connector.v1.hf3fs.utils import gather_scatter_helper

from gen.rig import environment


def install(stack: contextlib.ExitStack, config: dict[str, Any]) -> dict[str, Any]:
    # Its handlers would keep pytest from being interrupted, and it stops its threads only at exit.
    process = {"signal": mock.Mock(), "atexit": SimpleNamespace(register=stack.callback)}
    stack.enter_context(mock.patch.dict(vars(hf3fs_connector), process))
    logging.getLogger().setLevel(logging.WARNING)  # Importing it has every logger print all.
    if environment.device() == "cpu":
        stack.enter_context(mock.patch.object(torch, "Stream", _Stream))
        stack.enter_context(
            mock.patch.multiple(
                gather_scatter_helper,
                kv_cache_gather_kernel=_Kernel(gathers=True),
                kv_cache_scatter_kernel=_Kernel(gathers=False),
            )
        )
    return config


class _Stream(contextlib.nullcontext[None]):
    def __init__(self, device: Any = None) -> None:
        super().__init__()

    def wait_event(self, event: Any) -> None:
        pass

    def synchronize(self) -> None:
        pass


class _Kernel:
    """Copies between a page and the cache, by the pointers and strides that the kernel gets."""

    def __init__(self, gathers: bool) -> None:
        self._gathers = gathers

    def __getitem__(self, grid: tuple[int, int]) -> Callable[..., None]:
        return self._run

    def _run(
        self,
        pointers: Any,
        page: Any,
        token_indices: Any,
        _tokens: int,
        cache_tokens: int,
        _layers: int,
        block_size: int,
        *strides: int,
        num_heads: int,
        content_size: int,
        **_: int,
    ) -> None:
        values, tokens = page.numpy(), token_indices.numpy()
        is_inside = tokens < cache_tokens
        blocks, slots = np.divmod(tokens[is_inside], block_size)
        shape = (cache_tokens // block_size, num_heads, block_size, content_size)
        steps = [each * values.itemsize for each in strides]
        span = sum((n - 1) * step for n, step in zip(shape, steps, strict=True)) + values.itemsize
        for layer, pointer in zip(values, pointers.tolist(), strict=True):
            memory = memoryview((ctypes.c_char * span).from_address(pointer))
            cache: Any = np.ndarray(shape, values.dtype, memory, strides=steps)
            by_token = layer.swapaxes(0, 1)
            if self._gathers:
                by_token[is_inside] = cache[blocks, :, slots]
            else:
                cache[blocks, :, slots] = by_token[is_inside]
