"""A field of a connector's metadata, on its way from the scheduler half to the worker half.

It is an array. The scheduler half writes the last item, and the worker half reads the first. With
async scheduling, each batch that awaits its launch has an item of its own.
"""

from typing import TypeVar

from spec.frame.sizes import BATCH_QUEUE_SIZE

T = TypeVar("T")


def length(is_async: bool) -> int:
    return 1 + BATCH_QUEUE_SIZE * is_async


def send(field: list[T], place: int, empty: T) -> None:
    if len(field) > 1:
        field[place] = field[-1]
        field[-1] = empty


def consume(field: list[T], empty: T) -> None:
    last = max(len(field) - 2, 0)
    for place in range(last):
        field[place] = field[place + 1]
    field[last] = empty
