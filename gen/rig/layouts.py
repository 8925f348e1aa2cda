"""The layers of the rig's model, and the blocks that they keep their KV in.

This module imports neither vLLM nor torch.
"""

import re
from collections import Counter
from dataclasses import dataclass

HEADS, HEAD_SIZE = 2, 64
SLOT = 2 * HEAD_SIZE  # values that one head keeps for a token: K and V, or MLA's latent
BLOCK_SIZE = 32  # the smallest that the CPU attention backend takes
SMALLEST_BLOCK = 16  # A Mamba layer's state has to fit in one.
WINDOW = 32
# As in real hybrids, the first layer and the first cache group are not of full attention.
PATTERNS = {
    "full": "full,full",
    "sliding": "sliding,full,sliding,full",
    "mamba": "mamba,mamba,full,mamba,mamba,full",
    "mla": "mla,mla",
}
_LAYER = re.compile(r"(full|mla|mamba)|(sliding)(?::([1-9]\d*))?")


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str = "full"  # or "sliding", "mla" or "mamba"
    window: int | None = None
    is_draft: bool = False  # EAGLE's


def layers_of(pattern: str, *, with_draft_layer: bool = False) -> tuple[Layer, ...]:
    """`pattern` is a key of PATTERNS, or the layers' kinds, as in "sliding:40,full"."""
    layers = []
    for index, text in enumerate(PATTERNS.get(pattern, pattern).split(",")):
        if not (match := _LAYER.fullmatch(text)):
            raise ValueError(
                f"the model {pattern!r} is neither one of {', '.join(PATTERNS)}, nor a list of"
                ' those kinds of layer, such as "sliding:40,full"'
            )
        kind = match[1] or match[2]
        name = f"model.layers.{index}.{'mixer' if kind == 'mamba' else 'attn'}"
        layers.append(Layer(name, kind, int(match[3] or WINDOW) if kind == "sliding" else None))
    kinds = {layer.kind for layer in layers} - {"mamba"}
    if not kinds or ("mla" in kinds and len(kinds) > 1):
        raise ValueError(f"the model {pattern!r} needs attention layers: all of MLA, or none")
    if with_draft_layer:
        kind = "mla" if "mla" in kinds else "full"
        layers.append(Layer(f"model.layers.{len(layers)}.attn", kind, is_draft=True))
    return tuple(layers)


@dataclass(frozen=True)
class Model:
    layers: tuple[Layer, ...] = layers_of("full")
    block_size: int = BLOCK_SIZE
    kernel_block_size: int | None = None
    rejects_drafts: bool = False  # some of them

    def __post_init__(self) -> None:
        if self.block_size <= 0 or self.block_size % SMALLEST_BLOCK:
            raise ValueError(f"block_size is a multiple of {SMALLEST_BLOCK}, not {self.block_size}")
        if self.has("mla") and self.has("mamba") and self.block_size == SMALLEST_BLOCK:
            raise ValueError(f"with MLA a Mamba state needs a block_size above {SMALLEST_BLOCK}")
        kernel = self.kernel_block_size
        if kernel is not None and (kernel <= 0 or self.block_size % kernel):
            raise ValueError(f"kernel_block_size {kernel} does not divide {self.block_size}")

    def has(self, kind: str) -> bool:
        return any(layer.kind == kind for layer in self.layers)

    @property
    def has_draft_layer(self) -> bool:
        return self.layers[-1].is_draft

    @property
    def is_hybrid(self) -> bool:
        return len(self._counts) > 1

    def page_bytes(self, ranks: int) -> int:
        """Of one block of one layer, on one rank. MLA's is whole on each."""
        return self.block_size * (1 if self.has("mla") else HEADS // ranks) * SLOT * 4

    def block_bytes(self, ranks: int) -> int:
        """The most that a block's worth of tokens takes, in all cache groups and on all ranks."""
        counts = self._counts.values()
        # vLLM pads a hybrid's groups to one number of layers.
        layers = max(sum(-(-count // size) * size for count in counts) for size in counts)
        return layers * ranks * self.page_bytes(ranks)

    @property
    def _counts(self) -> Counter[tuple[str, int | None]]:
        return Counter((layer.kind, layer.window) for layer in self.layers)
