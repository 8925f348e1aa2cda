"""Cuts a failing list down."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def cut_down(current: Callable[[], list[T]], attempt: Callable[[list[T]], object]) -> None:
    """Attempt the list without each half, each quarter and so on, from its end.

    `current` gives the shortest list that has failed so far, which an attempt may change.
    """
    size = max(len(current()) // 2, 1)
    while size:
        for end in range(len(current()), 0, -size):
            if end <= len(items := current()):
                attempt(items[: max(end - size, 0)] + items[end:])
        size //= 2
