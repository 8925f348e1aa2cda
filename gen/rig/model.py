"""The stand-in for the model: KV whose every value says which tokens it was computed from.

A cache is a list of tensors indexed [block, head, slot, value]. The last value of each slot is not
KV: it says who owns the block. A transfer copies it along with the rest, and so shows whose block
it read at that moment.
"""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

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


def _digests(tokens: Sequence[int]) -> list[int]:
    sums = itertools.accumulate(tokens, lambda crc, t: zlib.crc32(t.to_bytes(4), crc), initial=0)
    return [crc % _DIGESTS + 1 for crc in sums][1:]


def owner_tag(prompt: Sequence[int]) -> int:
    """The same on P and on D, and positive."""
    return _digests(prompt)[-1]


@dataclass(frozen=True)
class Work:
    """One request's part of a forward pass: it attends to positions before `start`."""

    request_id: str
    prompt: list[int]
    blocks: list[int]
    start: int
    end: int

    @property
    def samples(self) -> bool:
        return self.end >= len(self.prompt)


class KVCache:
    def __init__(self, tensors: list[Any]) -> None:
        self.tensors = tensors
        self.block_size: int = tensors[0].shape[2]

    def read(self, work: Work) -> Any:
        """The positions that `work` attends to, indexed [tensor, position, head, value]."""
        blocks, slots = self._places(work, 0, work.start)
        return torch.stack([tensor[blocks, :, slots] for tensor in self.tensors])

    def expected(self, work: Work) -> Any:
        """What positions up to `work.end` should hold, indexed as `read` gives them."""
        tokens = (work.prompt + [SAMPLED_TOKEN] * work.end)[: work.end]
        count, (_, heads, _, size) = len(self.tensors), self.tensors[0].shape
        digests = 8 * torch.tensor(_digests(tokens)).view(1, -1, 1, 1)
        places = torch.arange(count * heads).view(count, 1, heads, 1)
        values = (digests + places).float().repeat(1, 1, 1, size)
        values[..., -1] = owner_tag(work.prompt)
        return values

    def forward(self, work: Work) -> None:
        blocks, slots = self._places(work, work.start, work.end)
        for tensor, values in zip(self.tensors, self.expected(work), strict=True):
            tensor[blocks, :, slots] = values[work.start :]

    def tag(self, block: int, owner: int) -> None:
        for tensor in self.tensors:
            tensor[block, :, :, -1] = owner

    def tags(self) -> list[set[float]]:
        """For each block, the owners that its slots name."""
        lanes = torch.cat([tensor[..., -1].flatten(1) for tensor in self.tensors], dim=1)
        return [set(block) for block in lanes.tolist()]

    def _places(self, work: Work, start: int, end: int) -> tuple[Any, Any]:
        positions = torch.arange(start, end)
        return torch.tensor(work.blocks)[positions // self.block_size], positions % self.block_size
