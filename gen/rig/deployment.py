"""What an operator and their users choose. A test's ordering can be replayed under any of these.

The defaults are vLLM's. This module does not import vLLM.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from gen.rig.layouts import Model, layers_of

T = TypeVar("T")


def _one_of(default: T, *others: T) -> T:
    return field(default=default, metadata={"choices": (default, *others)})


@dataclass(frozen=True)
class Deployment:
    """A pair is P's value and then D's. One engine takes the first."""

    # The model.
    model: str = _one_of("full", "sliding", "mamba", "mla")  # or layers: "sliding,full"
    block_size: tuple[int, int] = _one_of((32, 32), (32, 64), (64, 32))
    kernel_block_size: int | None = _one_of(None, 16)

    # The engines.
    async_scheduling: bool = _one_of(True, False)
    enable_prefix_caching: bool = _one_of(True, False)
    max_num_batched_tokens: int = _one_of(2048, 48, 32)
    speculative_method: str | None = _one_of(None, "ngram", "eagle")
    tensor_parallel_size: tuple[int, int] = _one_of((1, 1), (1, 2), (2, 1), (2, 2))
    kv_load_failure_policy: str = _one_of("fail", "recompute")
    enable_kv_checksum: bool = _one_of(False, True)
    small_pool: bool = _one_of(False, True)  # It has room for no more prompts than the test's.
    small_tier: bool = _one_of(False, True)  # The connector's store has to evict.

    # The requests.
    prompt_tokens: int = _one_of(100, 32, 63, 64, 65)
    max_tokens: int = _one_of(2, 1, 40)
    local_hit: bool = _one_of(False, True)  # The prefix cache has a prompt's first block.
    external_hit: str = _one_of("full", "partial")  # how much of a stored prompt is shared
    equal_blocks: bool = _one_of(False, True)  # Prompts differ only in their first block.
    extra_key: str | None = _one_of(None, "cache_salt", "lora", "image")
    n: int = _one_of(1, 2)
    other_requests: int = _one_of(0, 2)  # that go along with each of the test's

    # A call into the transport or the store, as its name, its number, and "fails" or "raises".
    fault: tuple[str, int, str] | None = None
    # What only this connector has, such as host buffers or a file tier.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        """As a test would write it."""
        given = (f"{key}={value!r}" for key, value in self.changes.items())
        return f"Deployment({', '.join(given)})"

    def model_of(self, side: int) -> Model:
        """Raises ValueError for a model or block sizes that the rig does not have."""
        return Model(
            layers_of(self.model, with_draft_layer=self.speculative_method == "eagle"),
            self.block_size[side],
            self.kernel_block_size,
            rejects_drafts=self.speculative_method is not None,
        )

    @property
    def label(self) -> str:
        """For a test's id, in the characters that pytest's -k takes."""
        changes = self.changes
        options = changes.pop("options", {})
        return "-".join(_word(*each) for each in (changes | options).items()) or "defaults"

    @property
    def changes(self) -> dict[str, Any]:
        usual = vars(Deployment())
        return {key: value for key, value in vars(self).items() if value != usual[key]}


def _word(name: str, value: object) -> str:
    name = name.removeprefix("enable_")
    if isinstance(value, bool):
        return name if value else f"no_{name}"
    parts = value if isinstance(value, tuple) else (value,)
    return ":".join([name, *(re.sub(r"[^\w.+]+", "_", str(each)) for each in parts)])


CHOICES: dict[str, tuple[Any, ...]] = {
    each.name: each.metadata["choices"] for each in fields(Deployment) if each.metadata
}
# Those that an operator chooses. The users choose the others.
OF_THE_ENGINES = list(CHOICES)[: list(CHOICES).index("small_pool")]
