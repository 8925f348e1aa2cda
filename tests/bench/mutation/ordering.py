"""In which order a mutant gets the tests that reach it. The order changes no verdict."""

import heapq
import math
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

    A statement counts for more the fewer tests reach it, and if it is in the mutant's class or
    method. When nothing new is left, that starts again with the remaining tests.
    """
    left = {test: each for test, each in baseline.items() if mutant in each.reached}
    tests_of = Counter(other for each in left.values() for other in each.reached)
    worth = {other: _nearness(mutant, other) / count for other, count in tests_of.items()}
    favourites = sorted(catches.keys() & left, key=lambda t: (left[t].seconds / catches[t], t))
    seen: set[str] = set()
    for test in favourites[:_FAVOURITES]:
        seen |= left.pop(test).reached
        yield test

    def cost(test: str) -> float:
        """Negative, for a heap. It only rises as more is seen."""
        return -math.fsum(map(worth.__getitem__, left[test].reached - seen)) / left[test].seconds

    while left:
        heap = sorted((cost(test), test) for test in left)
        while heap:
            _, test = heapq.heappop(heap)
            if not (now := cost(test)):
                continue
            if heap and now > heap[0][0]:
                heapq.heappush(heap, (now, test))
            else:
                seen |= left.pop(test).reached
                yield test
        seen.clear()


def _nearness(mutant: str, other: str) -> int:
    """An id begins with Class.method and a colon."""
    ours, theirs = (each.partition(":")[0].partition(".") for each in (mutant, other))
    return 16 if ours == theirs else 4 if ours[0] == theirs[0] else 1
