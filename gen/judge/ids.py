"""What vLLM's API server puts in a request's id."""

import re
from typing import NamedTuple

from gen.judge import known

# The number of a sample, the client's id, the number of a prompt, and the engine's random suffix.
_ID = re.compile(r"(?:(\d+)_)?((.*?)(?:[-_](\d+)\W?)?(?:-[0-9a-f]{8})?)", re.DOTALL)
_RANDOM = re.compile(r"[0-9a-f]{8}")


class Id(NamedTuple):
    sample: str | None
    parent: str  # the same for the samples of one prompt
    client: str  # the same for the prompts of one list
    prompt: str | None

    @classmethod
    def of(cls, request_id: str) -> "Id":
        parts = _ID.fullmatch(request_id)
        assert parts
        return cls(parts[1], parts[2], parts[3], parts[4])

    def family(self, window: str) -> tuple[str, str]:
        return window, self.parent if window == known.SAMPLES_SHARE else self.client


def is_random(request_id: str) -> bool:
    """Whether no other request can have had it."""
    return bool(_RANDOM.search(request_id))


def relation(first: str, second: str) -> str:
    """The window of two requests that read one hand-off."""
    one, other = Id.of(first), Id.of(second)
    if one.sample and other.sample and one.parent == other.parent:
        return known.SAMPLES_SHARE
    if one.prompt and other.prompt and one.client == other.client and one.prompt != other.prompt:
        return known.PROMPTS_SHARE
    return known.SECOND_READER
