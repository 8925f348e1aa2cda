"""A worker whose forward pass goes layer by layer, with the hooks that attention calls."""

import contextlib
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention.kv_transfer_utils import maybe_transfer_kv_layer

from gen.rig.model import Work
from gen.rig.vllm import engine_core
from gen.rig.vllm.executor import LAYERS

_Base: Any = engine_core.Worker


class LayeredWorker(_Base):
    def initialize_from_config(self, configs: list[Any]) -> None:
        super().initialize_from_config(configs)
        layers = self.config.compilation_config.static_forward_context
        for name, tensor in zip(LAYERS, self.cache.tensors, strict=True):
            layers[name] = SimpleNamespace(layer_name=name, kv_cache=tensor)

    def run(self, scheduled: Any, batch: list[Work]) -> Any:
        with contextlib.ExitStack() as self._forward_context:
            if batch:
                attention = self._attention_metadata(batch)
                by_layer = dict.fromkeys(LAYERS, attention)
                slots = dict.fromkeys(LAYERS, attention.slot_mapping)
                context = set_forward_context(by_layer, self.config, slot_mapping=slots)
                self._forward_context.enter_context(context)
            return super().run(scheduled, batch)

    def queue_pass(self, batch: list[Work]) -> Callable[[], None]:
        return lambda: None  # Each layer writes its own KV, between its two hooks.

    def run_layers(self, attend: Callable[[int], None]) -> None:
        def attention(layer_name: str) -> None:
            attend(LAYERS.index(layer_name))

        for name in LAYERS:
            maybe_transfer_kv_layer(attention)(name)
        self._forward_context.close()  # The runner calls the later hooks outside it.

    def _attention_metadata(self, batch: list[Work]) -> Any:
        """The fields that the attention backends have in common."""
        size, device = self.block_size, self.cache.tensors[0].device
        counts = [work.end - work.start for work in batch]
        width = max(len(work.blocks) for work in batch)
        slots = [
            w.blocks[at // size] * size + at % size for w in batch for at in range(w.start, w.end)
        ]

        def int32(values: Any) -> Any:
            return torch.tensor(values, dtype=torch.int32, device=device)

        return SimpleNamespace(
            num_actual_tokens=sum(counts),
            max_query_len=max(counts),
            max_seq_len=max(work.end for work in batch),
            query_start_loc=int32([0, *itertools.accumulate(counts)]),
            seq_lens=int32([work.end for work in batch]),
            block_table=int32([w.blocks + [0] * (width - len(w.blocks)) for w in batch]),
            slot_mapping=torch.tensor(slots, device=device),
        )
