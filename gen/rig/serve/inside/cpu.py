"""Lets vLLM's ordinary wheel, which has no CPU kernels, serve on a CPU as it would on a GPU."""

import os
from typing import Any

import torch
import vllm.v1.worker.cpu_worker  # noqa: F401  # First: it patches torch for the model runner.
from vllm import _cpu_ops
from vllm.platforms.cpu import CpuPlatform


def install() -> None:
    _cpu_ops.cpu_attn_reshape_and_cache = _write
    _cpu_ops.cpu_attention_with_kv_cache = _attend
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    torch.ops._C.init_cpu_memory_env = lambda _: None
    CpuPlatform.discover_numa_topology = list  # Else NIXL pins all workers to one core.
    update = CpuPlatform.check_and_update_config

    def as_on_a_gpu(config: Any) -> None:
        is_async = config.scheduler_config.async_scheduling
        method = os.environ["VLLM_WORKER_MULTIPROC_METHOD"]
        update(config)
        config.scheduler_config.async_scheduling = is_async
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = method

    CpuPlatform.check_and_update_config = staticmethod(as_on_a_gpu)


def _write(key: Any, value: Any, keys: Any, values: Any, slots: Any, *_: Any, **__: Any) -> None:
    """A cache is indexed [block, head, slot, value]. Padding has the slot -1."""
    for token, slot in enumerate(slots.tolist()):
        if slot >= 0:
            block, offset = divmod(slot, keys.shape[2])
            keys[block, :, offset], values[block, :, offset] = key[token], value[token]


def _attend(*, query: Any, key_cache: Any, value_cache: Any, output: Any, **given: Any) -> None:
    if given["alibi_slopes"] is not None or given["s_aux"] is not None or not given["causal"]:
        raise NotImplementedError("on a CPU, kvspec's attention is causal, with no ALiBi or sinks")
    bounds, size = given["query_start_loc"].tolist(), key_cache.shape[2]
    for row, length in enumerate(given["seq_lens"].tolist()):
        tokens = slice(bounds[row], bounds[row + 1])
        blocks = given["block_table"][row, : -(-length // size)].long()
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            .repeat_interleave(query.shape[1] // cache.shape[1], dim=0)
            for cache in (key_cache, value_cache)
        )  # fmt: skip
        scores = query[tokens].transpose(0, 1) @ keys.mT * given["scale"]
        if cap := given["softcap"]:
            scores = torch.tanh(scores / cap) * cap
        positions = torch.arange(length)
        distance = positions[length - scores.shape[1] :, None] - positions
        window = given["sliding_window"] if given["sliding_window"] > 0 else length
        scores = scores.masked_fill((distance < 0) | (distance >= window), -torch.inf)
        output[tokens] = (scores.softmax(-1) @ values).transpose(0, 1)
