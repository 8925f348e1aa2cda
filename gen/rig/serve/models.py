"""The model that the servers load: a tiny one with random weights, or the user's."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np

from gen.rig import layouts
from gen.rig.errors import RigError

_VOCABULARY, _LONGEST = 1024, 4096
_DOWNLOAD = (
    "import sys, huggingface_hub as hub; "
    "print(hub.snapshot_download(sys.argv[1], allow_patterns=['*.json', '*.txt', '*.safetensors']))"
)


def folder_of(name: str) -> Path:
    """Downloads it if need be. A child does so: this process must stay without threads."""
    if Path(name, "config.json").is_file():
        return Path(name).resolve()
    if Path(name).exists():
        raise RigError(f"--kv-model {name} is no folder with a config.json")
    done = subprocess.run([sys.executable, "-c", _DOWNLOAD, name], capture_output=True, text=True)
    if done.returncode:
        cause = next((each for each in reversed(done.stderr.splitlines()) if "Error" in each), "")
        raise RigError(f"--kv-model {name} is no folder, and cannot be downloaded. {cause}")
    return Path(done.stdout.splitlines()[-1])


def write_tiny(folder: Path) -> None:
    """A Llama whose KV has the size of the rig's, so that a tier holds as many blocks."""
    from safetensors.numpy import save_file  # It comes with vLLM.

    width, layers = layouts.HEADS * layouts.HEAD_SIZE, len(layouts.Model().layers)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": _VOCABULARY,
        "max_position_embeddings": _LONGEST,
        "num_hidden_layers": layers,
        "tie_word_embeddings": True,
        **dict.fromkeys(("hidden_size", "intermediate_size"), width),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), layouts.HEADS),
    }
    (folder / "config.json").write_text(json.dumps(config), "utf-8")
    random = np.random.default_rng(0)

    def matrix(rows: int) -> np.ndarray:
        return random.standard_normal((rows, width), np.float32) / math.sqrt(width)

    ones = np.ones(width, np.float32)
    weights = {"embed_tokens": matrix(_VOCABULARY), "norm": ones}
    for layer in range(layers):
        for part in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o"):
            weights[f"layers.{layer}.{part}_proj"] = matrix(width)
        for part in ("gate", "up", "down"):
            weights[f"layers.{layer}.mlp.{part}_proj"] = matrix(width)
        for part in ("input", "post_attention"):
            weights[f"layers.{layer}.{part}_layernorm"] = ones
    named = {f"model.{name}.weight": each for name, each in weights.items()}
    save_file(named, folder / "model.safetensors")
