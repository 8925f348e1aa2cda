"""What a connector sees of a forward pass: its inputs, its context, and each layer's two hooks."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence, Sized
from types import SimpleNamespace
from typing import Any

import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.kv_transfer_utils import maybe_transfer_kv_layer

from gen.rig.layouts import Layer
from gen.rig.model import KVCache, LayerCache, Work


class Inputs:
    """The part of the runner's InputBatch that a connector is given, and the attention metadata."""

    def __init__(self, batch: list[Work], cache: KVCache, device: Any) -> None:
        self._batch, self._device = batch, device
        self.req_ids = [work.request_id for work in batch]
        self.num_tokens = sum(work.end - work.start for work in batch)
        self.idx_mapping = self._int32([work.state_index for work in batch])
        groups = {layer.group: layer for layer in cache.layers}
        metadata = {group: self._metadata(layer) for group, layer in groups.items()}
        self.attn_metadata = {each.layer.name: metadata[each.group] for each in cache.layers}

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

    def _metadata(self, layer: LayerCache) -> Any:
        """The fields that the backends have in common. A table is of the kernel's blocks."""
        batch, size, parts = self._batch, layer.block_size, layer.by_block.shape[1]
        counts = [work.end - work.start for work in batch]
        tables = [
            [block * parts + part for block in work.tables[layer.group] for part in range(parts)]
            for work in batch
        ]
        width = max(map(len, tables))
        slots = [
            work.tables[layer.group][at // size] * size + at % size
            for work in batch
            for at in range(work.start, work.end)
        ]
        return SimpleNamespace(
            num_actual_tokens=self.num_tokens,
            max_query_len=max(counts),
            max_seq_len=max(work.end for work in batch),
            query_start_loc=self._int32([0, *itertools.accumulate(counts)]),
            seq_lens=self._int32([work.end for work in batch]),
            block_table=self._int32([table + [0] * (width - len(table)) for table in tables]),
            slot_mapping=torch.tensor(slots, device=self._device),
        )

    def _int32(self, values: Any) -> Any:
        return torch.tensor(values, dtype=torch.int32, device=self._device)


def bind_layers(vllm_config: Any, tensors: dict[str, Any]) -> None:
    layers = vllm_config.compilation_config.static_forward_context
    for name, tensor in tensors.items():
        layers.setdefault(name, SimpleNamespace(layer_name=name)).kv_cache = tensor


def is_uniform_decode(batch: list[Work], drafts: Mapping[str, Sized], most_drafts: int) -> bool:
    """Whether each request adds one token to a context, which may be its prompt's last one."""
    return all(
        work.start > 0
        and work.end - work.start == 1 + most_drafts
        and len(drafts.get(work.request_id, ())) == most_drafts
        for work in batch
    )


def _attend(layer_name: str, attend: Callable[[], None]) -> None:
    attend()


_between_hooks = maybe_transfer_kv_layer(_attend)


def run_layers(layers: Sequence[Layer], attend: Callable[[int], None], *, with_hooks: bool) -> None:
    """Mamba's layers have no hooks."""
    for number, layer in enumerate(layers):
        run = _between_hooks if with_hooks and layer.kind != "mamba" else _attend
        run(layer.name, functools.partial(attend, number))
