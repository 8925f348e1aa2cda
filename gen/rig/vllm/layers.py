"""The model's layers as the engine and a connector see them: their caches and their backends."""

import functools
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum
from vllm.v1.attention.selector import get_attn_backend
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from gen.rig.layouts import HEAD_SIZE, HEADS, SLOT, SMALLEST_BLOCK, Layer, Model

# Of a Mamba layer. With these, each rank's share of each part of a state is of whole rows.
_CHANNELS, _MAMBA_HEADS, _STATE_SIZE, _CONV_KERNEL = HEADS * SLOT, 64, 4, 3


def register(vllm_config: Any, model: Model) -> dict[str, Any]:
    """Put the layers where a loaded model does. Returns what each needs of the KV cache."""
    layers = vllm_config.compilation_config.static_forward_context
    for layer in model.layers:
        kind = _Mamba if layer.kind == "mamba" else _Attention
        layers[layer.name] = kind(vllm_config, model, layer)
    return {each.name: layers[each.name].layer_config() for each in model.layers}


class _Attention(AttentionLayerBase):
    def __init__(self, vllm_config: Any, model: Model, layer: Layer) -> None:
        self._config, self._model, self._layer = vllm_config, model, layer
        self.layer_name, self.is_draft_layer = layer.name, layer.is_draft
        self.sliding_window = layer.window
        self.num_heads = HEADS // vllm_config.parallel_config.tensor_parallel_size

    def get_attn_backend(self) -> Any:
        with set_current_vllm_config(self._config):
            usual = get_attn_backend(
                head_size=HEAD_SIZE, dtype=torch.float32, kv_cache_dtype="auto"
            )
        return _backend(usual, self._model.kernel_block_size, is_mla=self._layer.kind == "mla")

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        common = {"block_size": self._model.block_size, "dtype": torch.float32}
        if self._layer.kind == "mla":
            spec = MLAAttentionSpec(**common, num_kv_heads=1, max_tp_shards=1, head_size=SLOT)
        else:
            spec = AttentionSpec(**common, num_kv_heads=self.num_heads, head_size=HEAD_SIZE)
        if self.sliding_window:
            return SlidingWindowManager.layer_config(spec, sliding_window=self.sliding_window)
        return FullAttentionManager.layer_config(spec)

    def layer_config(self) -> Any:
        config = self.get_kv_cache_config(self._config)
        return type(config)(config.manager_config, config.spec, is_draft=self.is_draft_layer)


@functools.cache
def _backend(usual: Any, kernel_block_size: int | None, *, is_mla: bool) -> Any:
    """The platform's backend, with the block sizes of one on a GPU. No kernel of it runs."""
    sizes = [kernel_block_size or MultipleOf(SMALLEST_BLOCK)]
    changes = {
        "get_supported_kernel_block_sizes": staticmethod(lambda *_, **__: sizes),
        "is_mla": staticmethod(lambda: is_mla),
    }
    return type(usual.__name__, (usual,), changes)


class _Mamba(MambaBase):
    """A Mamba2 layer."""

    mamba_type = MambaAttentionBackendEnum.MAMBA2

    def __init__(self, vllm_config: Any, model: Model, layer: Layer) -> None:
        self._config, self.layer_name = vllm_config, layer.name
        self._ranks: int = vllm_config.parallel_config.tensor_parallel_size
        # The platform would see to this, if it had the model's class to ask.
        vllm_config.cache_config.mamba_page_size_padded = model.page_bytes(self._ranks)
        length = _CONV_KERNEL - 1 + vllm_config.num_speculative_tokens
        is_dim_first = mamba_utils.is_conv_state_dim_first()
        conv = [_CHANNELS * length] * 3 if is_dim_first else [_CHANNELS] * 3 * length
        self.pieces = [*conv, _CHANNELS * _STATE_SIZE]  # x, B and C, and the temporal state

    def get_state_shape(self) -> Any:
        return mamba_utils.MambaStateShapeCalculator.mamba2_state_shape(
            tp_world_size=self._ranks,
            intermediate_size=_CHANNELS,
            n_groups=_CHANNELS // _STATE_SIZE,
            num_heads=_MAMBA_HEADS,
            head_dim=_CHANNELS // _MAMBA_HEADS,
            state_size=_STATE_SIZE,
            conv_kernel=_CONV_KERNEL,
            num_spec=self._config.num_speculative_tokens,
        )

    def get_state_dtype(self) -> Any:
        return torch.float32, torch.float32

    def get_cache_checkpoint_alignment(self) -> int | None:
        """Where the scheduler names no block for a checkpoint, the layer exports none."""
        return 1 if hasattr(SchedulerOutput, "mamba_prefill_checkpoints") else None

    def get_kv_cache_spec(self, vllm_config: Any) -> Any:
        """Only releases that ask for this have a layer say how its state is sharded."""
        return mamba_utils.create_conv_temporal_state_spec(
            super().get_kv_cache_spec(vllm_config),
            dict.fromkeys("xBC", _CHANNELS // self._ranks),
            conv_part_max_tp_shards=dict.fromkeys("BC", _CHANNELS // _STATE_SIZE),
        )

    def layer_config(self) -> Any:
        return self.get_kv_cache_config(self._config)
