"""How big the model is. A prompt fits in one block, and a second output token takes another."""

from typing import Annotated

from model import Range, param

REQUESTS = range(param("REQUESTS", 2, range(1, 5), "requests that clients send"))
RETRIES = param("RETRIES", 0, range(2), "whether the router may send request a to D twice")
BLOCKS = param("BLOCKS", 1, range(1, 5), "blocks in an engine's pool")
CHUNKS = param("CHUNKS", 1, range(1, 4), "steps that it takes to prefill a prompt")
MAX_TOKENS = param("MAX_TOKENS", 1, range(1, 3), "tokens that a request samples, but on P")
ASYNC = param(
    "ASYNC", "none", ("none", "prefill", "decode", "engine"), "the engine with async scheduling"
)
BATCH_QUEUE_SIZE = 2

# What an engine knows a request by. A retry has an id of its own.
IDS = range(len(REQUESTS) + RETRIES)
RETRY = len(REQUESTS)
NAMES = (*"abcd"[: len(REQUESTS)], "a2")

RequestId = Annotated[int, Range(0, len(IDS) - 1)]
BlockId = Annotated[int, Range(0, BLOCKS - 1)]


def prompt_of(r: int) -> int:
    return 0 if r == RETRY else r


def refuse(is_set: object, what: str) -> None:
    """Stop the spec from loading with settings that its model would get wrong."""
    if is_set:
        raise ValueError(f"the model does not cover {what}")
