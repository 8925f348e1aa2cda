"""The kernel of the random walks."""

from typing import Any

import numpy as np

from model.engines.native.kernels.table import address, apart, call, hash_of, inlined
from model.engines.native.walks import Scratch

WALKS_PER_WEIGHTING = 16


@apart
def walk(
    expand: int, observe: int, states: Any, parents: Any, flags: Any, starts: int, scratch: Scratch
) -> int:
    """A walk keeps every successor that it passes. Once none is new, the next walk starts from a
    state that was passed. The weight for each action changes now and then, so that some go deep.
    """
    rows, labels, seen, passed, weights, seed, faulted = scratch
    for start in range(starts):
        _is_new(seen, hash_of(states, start, states.shape[1]))
        call(observe, (address(states, start), address(flags, start)))
    found, waiting, current, walks = starts, starts, -1, 0
    while (waiting or current >= 0) and found + len(rows) - 1 <= len(states):
        if current < 0:
            place, waiting = int(_random(seed) * waiting), waiting - 1
            current, passed[place] = passed[place], passed[waiting]
            if walks % WALKS_PER_WEIGHTING == 0:
                for action in range(len(weights)):
                    share = _random(seed)
                    weights[action] = share * share * share
            walks += 1
        count = call(
            expand, (address(states, current), address(rows, 0), address(labels, 0), np.int64(0))
        )
        if count < 0:
            faulted[0] = current
            return found
        chosen, total = -1, 0.0
        for row in range(count):
            if not _is_new(seen, hash_of(rows, row, rows.shape[1])):
                continue
            for word in range(rows.shape[1]):
                states[found, word] = rows[row, word]
            parents[found], other = current, found
            call(observe, (address(states, found), address(flags, found)))
            weight = weights[labels[row] % len(weights)]
            total += weight
            if chosen < 0 or _random(seed) * total < weight:
                chosen, other = found, chosen
            if other >= 0:
                passed[waiting], waiting = other, waiting + 1
            found += 1
        current = chosen
    return found


@inlined
def _random(seed: Any) -> Any:
    """From 0 up to 1, by Knuth's linear congruence. numba's generator cannot leave numba."""
    seed[0] = seed[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (seed[0] >> np.uint64(32)) / 2.0**32


@inlined
def _is_new(seen: Any, tag: Any) -> bool:
    mark, slot = np.uint32(tag) | np.uint32(1), np.int64(tag) % len(seen)
    while seen[slot]:
        if seen[slot] == mark:
            return False
        slot = (slot + 1) % len(seen)
    seen[slot] = mark
    return True
