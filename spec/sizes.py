"""How big the model is. A prompt fits in one block, so a request never holds more than one."""

from typing import Annotated

from model import Range, param

REQUESTS = range(param("REQUESTS", 2, range(1, 5), "requests that clients send"))
RETRIES = param("RETRIES", 0, range(2), "whether the router may send request a to D twice")
BLOCKS = param("BLOCKS", 1, range(1, 5), "blocks in an engine's pool")
CHUNKS = param("CHUNKS", 1, range(1, 4), "steps that it takes to prefill a prompt")

# What an engine knows a request by. A retry has an id of its own.
IDS = range(len(REQUESTS) + RETRIES)
RETRY = len(REQUESTS)
NAMES = (*"abcd"[: len(REQUESTS)], "a2")

RequestId = Annotated[int, Range(0, len(IDS) - 1)]
BlockId = Annotated[int, Range(0, BLOCKS - 1)]


def prompt_of(r: int) -> int:
    return 0 if r == RETRY else r
