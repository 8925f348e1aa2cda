"""Scales a real model's config.json down to the rig's layers. This module does not import vLLM."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gen.rig.errors import RigError
from gen.rig.layouts import PATTERNS, SMALLEST_BLOCK, WINDOW, layers_of

Config = Mapping[str, Any]
_MOST_OF_A_KIND = 3  # for each layer of the rarest kind
_USUAL_LAYERS = 32
_KINDS = {  # of the caches that a layer has
    **dict.fromkeys(("full_attention", "attention", "*"), ("full",)),
    "sliding_attention": ("sliding",),
    **dict.fromkeys(("mamba", "linear_attention", "conv", "M"), ("mamba",)),
    **dict.fromkeys(("mlp", "moe", "-", "E"), ()),
    "hybrid": ("mamba", "full"),
}
_EVERY_NTH_IS_FULL = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4}  # unless the config says
_ONE_WIDER = ("cohere2", "cohere2_moe")  # Their window does not count the token itself.
_OF_A_STATE = ("mamba_", "ssm_", "linear_attn", "linear_conv", "conv_kernel", "state_size")
_REFUSED = {
    "is_encoder_decoder": "cross-attention",
    "cross_attention_layers": "cross-attention",
    "attention_chunk_size": "chunked local attention",
    "compress_ratios": "compressed KV",
}
_LEFT_OUT = {
    "index_topk": "the cache of sparse attention's indexer",
    "window_sizes": "sliding window of each layer",
    "num_kv_shared_layers": "layers that share another's KV",
    "num_global_key_value_heads": "layers with different numbers of heads",
}


@dataclass(frozen=True)
class ScaledDown:
    model: str  # for a Deployment
    left_out: list[str]  # what the real model has, and this lacks


def scale_down(path: Path) -> ScaledDown:
    """`path` is a config.json or its folder. Raises RigError if the rig has nothing like it."""
    file = path / "config.json" if path.is_dir() else path
    try:
        config = _text_config(json.loads(file.read_text("utf-8-sig")))
        if found := [what for key, what in _REFUSED.items() if config.get(key)]:
            raise ValueError(f"the rig has no {found[0]}")
        model = _pattern(_kinds(config), config)
        layers_of(model)
    except (OSError, ValueError, TypeError, ArithmeticError, KeyError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise RigError(f"the rig cannot run the model of {file}: {why}") from None
    return ScaledDown(model, [what for key, what in _LEFT_OUT.items() if config.get(key)])


def _text_config(config: object) -> Config:
    if not isinstance(config, dict):
        raise ValueError("it is not a JSON object")
    for key in ("thinker_config", "text_config", "llm_config", "language_config"):
        if config.get(key):
            return {"is_encoder_decoder": config.get("is_encoder_decoder")} | dict(
                _text_config(config[key])
            )
    return config


def _kinds(config: Config) -> list[str]:
    """Each cache of each layer. Every family of models has its own way to say."""
    for key in ("layer_types", "layers_block_type", "hybrid_override_pattern"):
        if names := config.get(key):
            if unknown := sorted({str(name) for name in names} - _KINDS.keys()):
                raise ValueError(f"the rig has no layer like {unknown[0]!r}, of its {key}")
            return [kind for name in names for kind in _KINDS[name]]
    count = config.get("n_layer") or config.get("num_layers") or config.get("num_hidden_layers")
    # A config that leaves the number to its type's default, as LLaVA's does, still has the ratios.
    layers = range(
        count or (_USUAL_LAYERS if "model_type" in config else config["num_hidden_layers"])
    )
    if config.get("model_type") == "falcon_h1":
        return ["mamba", "full"] * len(layers)
    if (attention := _among_states(config, layers)) is not None:
        return ["full" if index in attention else "mamba" for index in layers]
    if keys := [key for key in config if key.startswith(_OF_A_STATE)]:
        raise ValueError(f"it has {keys[0]}, and does not say which layers are of attention")
    sliding = _with_a_window(config, layers)
    return ["sliding" if index in sliding else "full" for index in layers]


def _among_states(config: Config, layers: range) -> list[int] | None:
    """The attention layers of a Mamba or linear-attention hybrid."""
    if indexes := config.get("attn_layer_indices") or config.get("full_attn_idxs"):
        return list(indexes)
    if linear := config.get("linear_attn_config"):
        return [number - 1 for number in linear["full_attn_layers"]]
    if types := config.get("attn_type_list"):
        return [index for index, is_full in enumerate(types) if is_full]
    if period := config.get("attn_layer_period"):
        return list(layers[config.get("attn_layer_offset", 0) :: period])
    if period := config.get("full_attention_interval"):
        return list(layers[period - 1 :: period])
    return None


def _with_a_window(config: Config, layers: range) -> list[int]:
    if not config.get("sliding_window") or config.get("use_sliding_window") is False:
        return []
    if has_window := config.get("hybrid_layer_pattern"):
        return [index for index in layers if has_window[index % len(has_window)]]
    period = config.get("sliding_window_pattern") or _EVERY_NTH_IS_FULL.get(config["model_type"])
    if isinstance(period, str):  # such as "LLLG"
        return [index for index in layers if period[index % len(period)] == "L"]
    if period:
        return [index for index in layers if (index + 1) % period]
    return list(layers[config.get("max_window_layers", 0) :])


def _pattern(kinds: list[str], config: Config) -> str:
    """It keeps the order and the ratio of the kinds, and where the window ends in a block."""
    counts = Counter(kinds)
    if not counts.keys() - {"mamba"}:
        raise ValueError("it has no attention layer")
    names = {"full": "mla"} if config.get("kv_lora_rank") else {}
    if "sliding" in counts:
        if names:
            raise ValueError("the rig has no MLA with a sliding window")
        window = config["sliding_window"] + (config.get("model_type") in _ONE_WIDER)
        if beyond := window % SMALLEST_BLOCK:
            names["sliding"] = f"sliding:{WINDOW + beyond}"
    period = [
        names.get(kind, kind)
        for kind, count in counts.items()
        for _ in range(min(round(count / min(counts.values())), _MOST_OF_A_KIND))
    ]
    pattern = ",".join(period * (2 if len(period) <= _MOST_OF_A_KIND else 1))
    return next((name for name, each in PATTERNS.items() if each == pattern), pattern)
