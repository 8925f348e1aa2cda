"""A worker's KV cache, by block."""

from types import SimpleNamespace
from typing import Any

import torch

from gen.rig.layouts import Layer
from gen.rig.remote import in_its_process


@in_its_process
def block_at(runner: Any, address: int) -> int | None:
    for layer in runner.kv_caches:  # Its first dimension is the block.
        block, offset = divmod(address - layer.data_ptr(), layer.stride(0) * layer.element_size())
        if 0 <= block < len(layer) and offset < layer[0].nbytes:
            return int(block)
    return None


@in_its_process
def blocks_in(runner: Any, starts: list[int], sizes: list[int]) -> list[int | None]:
    """The block of each part of these spans that has the size of one layer's block."""
    spans, part = zip(starts, sizes, strict=True), runner.kv_caches[0][0].nbytes
    return [
        block_at(runner, at) for start, size in spans for at in range(start, start + size, part)
    ]


@in_its_process
def layers(runner: Any) -> list[Any]:
    """Each with what a transport reads of a `LayerCache`."""
    return [
        SimpleNamespace(layer=Layer(name), tensor=each.kv_cache, by_block=each.kv_cache)
        for name, each in runner.vllm_config.compilation_config.static_forward_context.items()
    ]


@in_its_process
def zero(runner: Any, blocks: list[int]) -> None:
    with torch.inference_mode():
        for layer in runner.kv_caches:
            layer[blocks] = 0
    if runner.device.type == "cuda":  # No load waits for this thread's stream.
        torch.cuda.synchronize(runner.device)


@in_its_process
def shrink_pool(engine: Any, size: int) -> None:
    """As if another request had the other blocks for as long as the server runs."""
    pool = engine.scheduler.kv_cache_manager.block_pool
    while len(pool.blocks) > size + 1:  # One is the null block.
        pool.free_block_queue.remove(pool.blocks.pop())
        pool.num_gpu_blocks -= 1
