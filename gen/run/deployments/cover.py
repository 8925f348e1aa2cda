"""Chooses few rows that have every allowed pair of choices between them."""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence

from gen.run.deployments.space import Row

Choice = tuple[int, int]  # a dimension, and the index of one of its choices
Pair = tuple[Choice, Choice]
Allows = Callable[[Row], bool]


def pairs_in(row: Row) -> set[Pair]:
    return set(itertools.combinations(enumerate(row), 2))


def pairwise(sizes: Sequence[int], allows: Allows, prefers: Allows, seed: int = 0) -> list[Row]:
    """The first row is the nearest to all defaults, and each later one adds as much as it can.

    A row that is not preferred has only the pairs that no other can have. A pair is taken to be
    forbidden if it needs more than one change besides those that its two choices each need.
    """
    choices = [(at, index) for at, size in enumerate(sizes) for index in range(size)]
    missing = {(a, b) for a, b in itertools.combinations(choices, 2) if a[0] != b[0]}
    order = sorted(missing, key=lambda p: (-sizes[p[0][0]] * sizes[p[1][0]], _shuffled(seed, p)))
    allows, rows = functools.cache(allows), list[Row]()
    for is_fine in (functools.cache(lambda row: allows(row) and prefers(row)), allows):
        if not (base := _nearest((0,) * len(sizes), (), choices, is_fine, changes=2)):
            continue
        alone = {each: _nearest(base, [each], choices, is_fine) for each in choices}
        if not rows:
            rows.append(base)
            missing -= pairs_in(base)
        for pair in order:
            first, second = alone[pair[0]], alone[pair[1]]
            if pair in missing and first and second:
                both = tuple(
                    b if a == c else a for a, b, c in zip(first, second, base, strict=True)
                )
                if row := _nearest(both, pair, choices, is_fine):
                    rows.append(_filled(row, pair, sizes, missing, is_fine, (seed, len(rows))))
                    missing -= pairs_in(rows[-1])
    return rows


def _nearest(
    start: Row, fixed: Sequence[Choice], choices: list[Choice], is_fine: Allows, changes: int = 1
) -> Row | None:
    free = [each for each in choices if each[0] not in dict(fixed)]

    def candidates() -> Iterator[Row]:
        for count in range(changes + 1):
            for changed in itertools.combinations(free, count):
                yield _with(start, *fixed, *changed)

    return next(filter(is_fine, candidates()), None)


def _filled(
    row: Row, fixed: Pair, sizes: Sequence[int], missing: set[Pair], is_fine: Allows, seed: object
) -> Row:
    """Give each other dimension the choice that adds most to those before it, and then to all."""
    decided = [at for at, _ in fixed]
    free = [at for at in range(len(sizes)) if at not in decided]
    free.sort(key=lambda at: (-sizes[at], _shuffled(seed, at)))
    for at in free * 2:
        others = [(other, row[other]) for other in decided if other != at]
        gains = [
            sum(((o, own) if o < own else (own, o)) in missing for o in others)
            for own in ((at, index) for index in range(sizes[at]))
        ]
        best_first = sorted(range(sizes[at]), key=lambda index: -gains[index])
        row = next(filter(is_fine, (_with(row, (at, index)) for index in best_first)))
        decided += [at] * (at not in decided)
    return row


def _with(row: Row, *changes: Choice) -> Row:
    changed = list(row)
    for at, index in changes:
        changed[at] = index
    return tuple(changed)


def _shuffled(*key: object) -> int:
    """Unlike `random`, it is the same in every version of Python."""
    return zlib.crc32(repr(key).encode())
