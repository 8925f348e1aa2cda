"""The stand-in for the model: KV whose every value says which tokens it was computed from.

A cache is a list of tensors indexed [block, head, slot, value]. The last value of each slot is not
KV: it says who owns the block, by the tokens that its owners keep there. A transfer copies it along
with the rest, and so shows whose block it read at that moment.
"""

import functools
import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gen.rig import gpu

PROMPT_TOKENS = 12  # so that it divides into up to three chunks, and fits in one block
SAMPLED_TOKEN = 7
HEADS, HEAD_SIZE, LAYERS = 2, 64, 2
HUGGING_FACE_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "head_dim": HEAD_SIZE,
    "hidden_size": HEADS * HEAD_SIZE,
    "intermediate_size": HEADS * HEAD_SIZE,
    "max_position_embeddings": 128,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "num_key_value_heads": HEADS,
    "torch_dtype": "float32",
    "vocab_size": 1024,
}
_DIGESTS = 2**20  # Times 8 for the tensor and the head, they are still exact in float32.


def prompt_for(name: str, length: int = PROMPT_TOKENS) -> list[int]:
    return [zlib.crc32(f"{name} {position}".encode()) % 1000 + 10 for position in range(length)]


@functools.lru_cache(maxsize=1024)
def _digests(prompt: tuple[int, ...], length: int) -> Any:
    """For each position, a positive digest of the tokens up to it, sampled ones included."""
    tokens = (prompt + (SAMPLED_TOKEN,) * length)[:length]
    sums = itertools.accumulate(tokens, lambda crc, t: zlib.crc32(t.to_bytes(4), crc), initial=0)
    return np.array([crc % _DIGESTS + 1 for crc in sums][1:])


@dataclass(frozen=True)
class Work:
    """One request's part of a forward pass: it attends to positions before `start`."""

    request_id: str
    prompt: list[int]
    blocks: list[int]
    start: int
    end: int
    state_index: int = 0  # the request's row in the runner's tables

    @property
    def samples(self) -> bool:
        return self.end >= len(self.prompt)


class KVCache:
    def __init__(self, tensors: list[Any]) -> None:
        self.tensors = tensors
        self.blocks: int = tensors[0].shape[0]
        self.block_size: int = tensors[0].shape[2]
        self.is_on_gpu: bool = tensors[0].is_cuda
        self.rank = 0  # which share of the heads it has

    def owner_tags(self, prompt: Sequence[int], blocks: int) -> Any:
        """The tag of each block of a request. P, D and all who share a block get the same one."""
        size = self.block_size
        return _digests(tuple(prompt), blocks * size)[size - 1 :: size]

    def read(self, work: Work) -> Any:
        """The positions that `work` attends to, indexed [tensor, position, head, value]."""
        blocks, slots = self._places(work, 0, work.start)
        return np.stack([array[blocks, :, slots] for array in self._arrays()])

    def expected(self, work: Work) -> Any:
        """What positions up to `work.end` should hold, indexed as `read` gives them."""
        count, (_, heads, _, size) = len(self.tensors), self.tensors[0].shape
        blocks = -(-work.end // self.block_size)
        digests = _digests(tuple(work.prompt), blocks * self.block_size)[: work.end]
        places = np.arange(count * HEADS).reshape(count, 1, -1, heads, 1)[:, :, self.rank]
        values = np.empty((count, work.end, heads, size), np.float32)
        values[...] = 8 * digests.reshape(1, -1, 1, 1) + places
        tags = self.owner_tags(work.prompt, blocks).repeat(self.block_size)
        values[..., -1] = tags[: work.end, None]
        return values

    def forward(self, work: Work, *, is_owner: bool = True) -> None:
        """A pass whose request has lost its blocks still writes KV, but does not claim them."""
        # On a GPU the KV has come from `kv_writes`, by way of the worker's stream.
        lanes = slice(-1 if self.is_on_gpu else 0, None if is_owner else -1)
        for array, index, values in self._writes(self._arrays(), work, lanes):
            array[index] = values

    def kv_writes(self, batch: list[Work]) -> list[gpu.Write]:
        """A pass's writes of KV. They leave out the tags, which are not known until it ends."""
        return [each for work in batch for each in self._writes(self.tensors, work, slice(-1))]

    def erase_kv(self) -> None:
        for tensor in self.tensors:
            tensor[..., :-1] = 0

    def zero(self, blocks: list[int]) -> None:
        for array in self._arrays():
            array[np.array(blocks), :, :, :-1] = np.float32(0)

    def copy(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Copy the KV of each first block to the second."""
        sources, targets = np.array(pairs).T
        for array in self._arrays():
            array[targets, :, :, :-1] = array[sources, :, :, :-1]

    def tag(self, block: int, owner: int) -> None:
        for array in self._arrays():
            array[block, :, :, -1] = owner

    def tags(self) -> Any:
        """For each block, a row of the owners that its slots name."""
        return np.hstack([array[..., -1].reshape(self.blocks, -1) for array in self._arrays()])

    def _arrays(self) -> list[Any]:
        """Fresh views of the tensors, since a connector may move one into shared memory."""
        return [gpu.Array(each) if self.is_on_gpu else each.numpy() for each in self.tensors]

    def _writes(self, targets: list[Any], work: Work, lanes: slice) -> list[gpu.Write]:
        blocks, slots = self._places(work, work.start, work.end)
        return [
            (target, (blocks, slice(None), slots, lanes), values[work.start :, :, lanes])
            for target, values in zip(targets, self.expected(work), strict=True)
        ]

    def _places(self, work: Work, start: int, end: int) -> tuple[Any, Any]:
        indexes, slots = np.divmod(np.arange(start, end), self.block_size)
        return np.array(work.blocks)[indexes], slots
