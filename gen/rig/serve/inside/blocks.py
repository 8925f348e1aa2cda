"""A worker's KV cache, by block."""

from typing import Any

import torch

from gen.rig.remote import in_its_process


@in_its_process
def block_at(runner: Any, address: int) -> int | None:
    for layer in runner.kv_caches:  # Its first dimension is the block.
        block, offset = divmod(address - layer.data_ptr(), layer.stride(0) * layer.element_size())
        if 0 <= block < len(layer) and offset < layer[0].nbytes:
            return int(block)
    return None


@in_its_process
def zero(runner: Any, blocks: list[int]) -> None:
    with torch.inference_mode():
        for layer in runner.kv_caches:
            layer[blocks] = 0
