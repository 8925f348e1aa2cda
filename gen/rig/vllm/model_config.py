"""vLLM's ModelConfig and SpeculativeConfig for the rig's model.

To vLLM's registry every model is a Llama: inspecting another architecture takes it 20 s.
"""

import copy
import functools
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from vllm import config
from vllm.model_executor.models import registry

from gen.rig.layouts import HEAD_SIZE, HEADS, SLOT, Layer, Model

_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "head_dim": HEAD_SIZE,
    "hidden_size": HEADS * HEAD_SIZE,
    "intermediate_size": HEADS * HEAD_SIZE,
    "max_position_embeddings": 128,
    "num_attention_heads": HEADS,
    "num_key_value_heads": HEADS,
    "torch_dtype": "float32",
    "vocab_size": 1024,
}


def of_model(model: Model, max_model_len: int) -> Any:
    model_config = copy.copy(_shared(_own_layers(model)))
    model_config.max_model_len = max_model_len
    return model_config


def of_drafter(model: Model, drafts: int, target: Any, parallel_config: Any) -> Any:
    """EAGLE if the model has a draft layer, and else ngram."""
    common = {
        "num_speculative_tokens": drafts,
        "target_model_config": target,
        "target_parallel_config": parallel_config,
    }
    if not model.has_draft_layer:
        return config.SpeculativeConfig(method="ngram", prompt_lookup_max=1, **common)
    folder = _folder(num_hidden_layers=1, max_position_embeddings=2**20).name
    llama = _shared(Model().layers)._model_info
    with mock.patch.object(registry._LazyRegisteredModel, "inspect_model_cls", lambda _: llama):
        return config.SpeculativeConfig(method="eagle", model=folder, **common)


def _own_layers(model: Model) -> tuple[Layer, ...]:
    return tuple(layer for layer in model.layers if not layer.is_draft)


@functools.cache  # It keeps the folder until exit.
def _folder(**entries: Any) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="kvspec-")
    Path(folder.name, "config.json").write_text(json.dumps(_LLAMA | entries))
    return folder


@functools.cache
def _shared(layers: tuple[Layer, ...]) -> Any:
    model_config = config.ModelConfig(
        model=_folder(num_hidden_layers=len(layers), **_windows(layers)).name,
        skip_tokenizer_init=True,
        dtype="float32",
        enforce_eager=True,
        seed=0,
    )
    kinds = {layer.kind for layer in layers}
    if "mamba" in kinds:
        info = model_config._model_info
        model_config._model_info = replace(info, is_hybrid=True, has_inner_state=True)
    if "mla" in kinds:
        model_config.model_arch_config.is_deepseek_mla = True
        model_config.model_arch_config.head_size = SLOT
    return model_config


def _windows(layers: tuple[Layer, ...]) -> dict[str, Any]:
    if not (window := max(layer.window or 0 for layer in layers)):
        return {}
    names = {"sliding": "sliding_attention", "mamba": "linear_attention"}
    kinds = tuple(names.get(layer.kind, "full_attention") for layer in layers)
    return {"sliding_window": window, "layer_types": kinds}
