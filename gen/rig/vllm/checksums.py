"""Lets vLLM's KV checksums run in the rig. Only their Triton kernel is replaced."""

import contextlib
from typing import Any
from unittest import mock

import numpy as np
import torch

from gen.rig import environment
from gen.rig.factory.source import vllm_has
from gen.rig.layouts import SLOT

_PACKAGE = "vllm.distributed.kv_transfer.kv_checksum"
EXIST = vllm_has("distributed/kv_transfer/kv_checksum/worker.py")


def install(stack: contextlib.ExitStack) -> None:
    if not EXIST:
        return
    patches: list[Any] = [mock.patch(f"{_PACKAGE}.worker.layers_checksum", layers_checksum)]
    if environment.device() == "cpu":
        patches += [
            mock.patch(f"{_PACKAGE}.checksum.kv_checksum_platform_supported", lambda: True),
            mock.patch.object(torch.accelerator, "set_stream", lambda _: None),
            mock.patch.object(torch.Tensor, "record_stream", lambda *_: None),
        ]
    for patch in patches:
        stack.enter_context(patch)


def layers_checksum(
    pieces: Any, layers: Any, blocks: Any, firsts: Any, counts: Any, out: Any, *_: Any
) -> None:
    """Add the weighted sum of each block of each layer to `out`. The rig's tags count as zero."""
    storage = pieces.untyped_storage()
    floats = torch.empty(0, device=pieces.device).set_(storage).to("cpu", copy=True)
    floats[SLOT - 1 :: SLOT] = 0
    memory, width = floats.view(pieces.dtype), pieces.element_size()
    _, parts, heads, tokens, per_token = pieces.shape
    token = np.arange(parts * tokens).reshape(1, parts, 1, tokens, 1)
    first, count = (each.cpu().numpy().reshape(-1, 1, 1, 1, 1) for each in (firsts, counts))
    positions = (first + token) * per_token + np.arange(per_token)
    weights = ((2 * positions + 1) * (token < count)).astype(np.uint64)
    for address, first_slice, column in layers.tolist():
        layer = memory.as_strided(
            pieces.shape, pieces.stride(), (address - storage.data_ptr()) // width
        )
        values = layer[blocks.cpu()].numpy().view(f"u{width}").astype(np.uint64)
        slices = (2 * (first_slice + np.arange(heads)) + 1).astype(np.uint64).reshape(-1, 1, 1)
        sums = (values * weights * slices).sum(axis=(1, 2, 3, 4), dtype=np.uint64)
        out[:, column] += torch.from_numpy(sums.view(np.int64)).to(out.device)
