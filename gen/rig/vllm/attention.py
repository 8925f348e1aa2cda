"""What a connector sees of a forward pass: its inputs, its context, and each layer's two hooks."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sized
from types import SimpleNamespace
from typing import Any

import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.kv_transfer_utils import maybe_transfer_kv_layer

from gen.rig.model import Work
from gen.rig.vllm.executor import LAYERS


class Inputs:
    """The part of the runner's InputBatch that a connector is given, and the attention metadata."""

    def __init__(self, batch: list[Work], block_size: int, device: Any) -> None:
        def int32(values: Any) -> Any:
            return torch.tensor(values, dtype=torch.int32, device=device)

        counts = [work.end - work.start for work in batch]
        width = max(len(work.blocks) for work in batch)
        slots = [
            work.blocks[at // block_size] * block_size + at % block_size
            for work in batch
            for at in range(work.start, work.end)
        ]
        self.req_ids, self.num_tokens = [work.request_id for work in batch], sum(counts)
        self.idx_mapping = int32([work.state_index for work in batch])
        common = SimpleNamespace(  # The fields that the attention backends have in common.
            num_actual_tokens=self.num_tokens,
            max_query_len=max(counts),
            max_seq_len=max(work.end for work in batch),
            query_start_loc=int32([0, *itertools.accumulate(counts)]),
            seq_lens=int32([work.end for work in batch]),
            block_table=int32([w.blocks + [0] * (width - len(w.blocks)) for w in batch]),
            slot_mapping=torch.tensor(slots, device=device),
        )
        self.attn_metadata = dict.fromkeys(LAYERS, common)

    def as_keywords(self) -> dict[str, Any]:
        """For a release whose runner takes the batch apart itself."""
        return {
            "request_state_indices": self.idx_mapping,
            "request_ids": self.req_ids,
            "num_tokens": self.num_tokens,
        }

    def context(self, vllm_config: Any) -> contextlib.AbstractContextManager[Any]:
        slots = {layer: each.slot_mapping for layer, each in self.attn_metadata.items()}
        context: contextlib.AbstractContextManager[Any] = set_forward_context(
            self.attn_metadata, vllm_config, num_tokens=self.num_tokens, slot_mapping=slots
        )
        return context


def register_layers(vllm_config: Any, tensors: dict[str, Any]) -> None:
    layers = vllm_config.compilation_config.static_forward_context
    layers.update(
        {name: SimpleNamespace(layer_name=name, kv_cache=each) for name, each in tensors.items()}
    )


def is_uniform_decode(batch: list[Work], drafts: Mapping[str, Sized], most_drafts: int) -> bool:
    """Whether each request adds one token to a context, which may be its prompt's last one."""
    return all(
        work.start > 0
        and work.end - work.start == 1 + most_drafts
        and len(drafts.get(work.request_id, ())) == most_drafts
        for work in batch
    )


def _attend(layer_name: str, attend: Callable[[int], None]) -> None:
    attend(LAYERS.index(layer_name))


_between_hooks = maybe_transfer_kv_layer(_attend)


def run_layers(attend: Callable[[int], None], *, with_hooks: bool) -> None:
    for name in LAYERS:
        (_between_hooks if with_hooks else _attend)(name, attend)
