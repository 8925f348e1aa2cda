"""A request's tokens, and what else tells its KV from another's. This does not import vLLM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

IMAGE_TOKEN = 3
# A prompt with an image has two, as offsets and lengths. Only the second differs between prompts.
IMAGE_PLACES = ((1, 3), (6, 4))


@dataclass(frozen=True)
class ExtraKeys:
    """What vLLM hashes into a block besides its tokens. Each is any name."""

    cache_salt: str | None = None
    lora: str | None = None
    image: str | None = None

    def others(self, kind: str) -> list["ExtraKeys"]:
        """The same but for one kind: with another value, and with none."""
        return [replace(self, **{kind: value}) for value in (f"another {kind}", None)]


NO_KEYS = ExtraKeys()


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
