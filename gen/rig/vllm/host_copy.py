"""Stands in on a CPU for the CUDA calls that copy a batch of pages. Each ends as it returns."""

import ctypes
from collections.abc import Iterable
from typing import Any


def move(sources: Iterable[int], targets: Iterable[int], sizes: Iterable[int]) -> None:
    for source, target, size in zip(sources, targets, sizes, strict=True):
        ctypes.memmove(target, source, size)


def swap_blocks_batch(sources: Any, targets: Any, sizes: Any, **_: Any) -> None:
    """vLLM's operator, which is given three tensors."""
    move(sources.tolist(), targets.tolist(), sizes.tolist())


def memcpy_batch(targets: int, sources: int, sizes: int, count: int, *_: Any) -> int:
    """cuMemcpyBatchAsync, which is given the addresses of three arrays."""
    move(*((ctypes.c_uint64 * count).from_address(each) for each in (sources, targets, sizes)))
    return 0
