"""Python's built-in functions, in the Python that the compiler reads."""

from collections.abc import Callable, Iterable
from typing import Any

MISSING: Any = object()


def sum_(items: Iterable[int], /, start: int = 0) -> int:
    total = start
    for item in items:
        total = total + item
    return total


def len_(items: Iterable[Any], /) -> int:
    return sum(1 for _ in items)


def next_(items: Iterable[Any], default: Any = MISSING, /) -> Any:
    for item in items:
        return item
    assert default is not MISSING
    return default


def abs_(number: int, /) -> int:
    return -number if number < 0 else number + 0


def int_(number: int, /) -> int:
    return number + 0


def bool_(value: Any, /) -> bool:
    return not not value  # noqa: SIM208


def min_(*values: Any, default: Any = MISSING) -> Any:
    assert len(values) == 1 or default is MISSING
    return _extreme(values[0] if len(values) == 1 else values, -1, default)


def max_(*values: Any, default: Any = MISSING) -> Any:
    assert len(values) == 1 or default is MISSING
    return _extreme(values[0] if len(values) == 1 else values, 1, default)


def _extreme(items: Iterable[int], sign: int, default: Any) -> Any:
    best: Any = None
    found = False
    for item in items:
        if not found or (item > best if sign > 0 else item < best):
            best = item
        found = True
    if not found:
        assert default is not MISSING
        return default
    return best


def count(items: Iterable[Any], wanted: Any, /) -> int:
    total = 0
    for item in items:
        total = total + (item == wanted)
    return total


def index(items: Iterable[Any], wanted: Any, /) -> int:
    return next(i for i, item in enumerate(items) if item == wanted)


BUILTINS: dict[Any, Callable[..., Any]] = {
    abs: abs_,
    bool: bool_,
    int: int_,
    len: len_,
    max: max_,
    min: min_,
    next: next_,
    sum: sum_,
}
METHODS: dict[str, Callable[..., Any]] = {"count": count, "index": index}
