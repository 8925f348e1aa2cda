"""A worker's KV cache tensors: as vLLM allocates them, and as the rig's model sees them."""

from typing import Any

import torch
from vllm.v1.worker.utils import allocate_kv_cache

from gen.rig.layouts import SLOT
from gen.rig.model import AttentionCache, KVCache, LayerCache, StateCache
from gen.rig.vllm.executor import BaseWorker


def allocate(worker: BaseWorker, kv_cache_config: Any, layout: Any) -> dict[str, Any]:
    """The runner splits attention's blocks into the kernel's, and leaves Mamba's whole."""
    states = {layer.name for layer in worker.model.layers if layer.kind == "mamba"}
    kernel_sizes = worker.model.kernel_block_size and [
        group.block_size if group.layer_names[0] in states else worker.model.kernel_block_size
        for group in kv_cache_config.kv_cache_groups
    ]
    kv_caches: dict[str, Any] = allocate_kv_cache(
        kv_cache_config, worker.device, layout, kernel_sizes
    )
    return kv_caches


def as_cache(worker: BaseWorker, kv_cache_config: Any, kv_caches: dict[str, Any]) -> KVCache:
    groups, blocks = kv_cache_config.kv_cache_groups, kv_cache_config.num_blocks
    group_of = {name: index for index, group in enumerate(groups) for name in group.layer_names}
    caches: list[LayerCache] = []
    for layer in worker.model.layers:
        tensor, group = kv_caches[layer.name], group_of[layer.name]
        if layer.kind == "mamba":
            rows = tensor.view(torch.float32)[:, 0].unflatten(-1, (-1, SLOT))
            module = worker.config.compilation_config.static_forward_context[layer.name]
            state = StateCache(layer, rows, group, blocks, groups[group].block_size)
            state.pieces = module.pieces
            caches.append(state)
        else:
            attention = AttentionCache(layer, tensor, group, blocks, worker.block_size)
            attention.looks_ahead = layer.is_draft and _keeps_draft_kv_exact(worker)
            caches.append(attention)
    return KVCache(caches, worker.rank, worker.ranks)


def _keeps_draft_kv_exact(worker: BaseWorker) -> bool:
    """Elsewhere vLLM puts up with fewer accepted drafts, and the output is still right.

    A Mamba hybrid's P cuts the prompt short, and so drafts on from a token that is not the next.
    An outside connector inherits the promise without having made it.
    """
    config = worker.config.kv_transfer_config
    is_outside = config.kv_connector_module_path or "kv_connector_module_path" in str(
        config.kv_connector_extra_config
    )
    is_promised = worker.connector.supports_lookahead_block_hashes(config)
    return bool(is_promised) and not (is_outside or worker.model.has("mamba"))
