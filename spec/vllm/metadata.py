"""A field of a connector's metadata, on its way from the scheduler half to the worker half.

It is an array. The scheduler half writes the last item, and the worker half reads the first. With
async scheduling, each batch that awaits its launch has an item of its own.
"""

from typing import TypeVar

from model import Size
from spec.frame.sizes import ASYNC, BATCH_QUEUE_SIZE

T = TypeVar("T")

ON_PREFILL = Size(1 + BATCH_QUEUE_SIZE * (ASYNC == "prefill"))
ON_DECODE = Size(1 + BATCH_QUEUE_SIZE * (ASYNC == "decode"))


def send(field: list[T], place: int, empty: T) -> None:
    """Hand the scheduler half's item to a batch. Call it in build_connector_meta."""
    if len(field) > 1:
        field[place] = field[-1]
        field[-1] = empty


def consume(field: list[T], empty: T) -> None:
    """Drop the first item. Call it in start_load_kv, once that has been read."""
    last = max(len(field) - 2, 0)
    for place in range(last):
        field[place] = field[place + 1]
    field[last] = empty
