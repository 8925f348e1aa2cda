"""In which order a mutant gets the tests that reach it. The order changes no verdict."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_FAVOURITES = 6


class Probed(NamedTuple):
    """A test, with no mutant."""

    seconds: float  # of CPU
    reached: frozenset[str]


def of(mutant: str, baseline: Mapping[str, Probed], catches: Counter[str]) -> Iterator[str]:
    """First those that caught most other mutants. Then each reaches most that is new for its cost.

    When nothing new is left, that starts again with the remaining tests.
    """
    left = {test: each for test, each in baseline.items() if mutant in each.reached}
    favourites = sorted(catches.keys() & left, key=lambda t: (left[t].seconds / catches[t], t))
    seen: set[str] = set()
    for test in favourites[:_FAVOURITES]:
        seen |= left.pop(test).reached
        yield test
    while left:
        gains = {test: len(each.reached - seen) / each.seconds for test, each in left.items()}
        if gains[test := max(gains, key=gains.__getitem__)]:
            seen |= left.pop(test).reached
            yield test
        else:
            seen.clear()
