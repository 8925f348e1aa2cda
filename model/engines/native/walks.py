"""Finds reachable states by random walks with a spec's successor function.

A breadth-first search of a large model would see only its first steps.
"""

from typing import Any

import numpy as np
from numba import njit

from model.engines.native.kernels.table import address, call, hash_of

NO_FAULT = -1
WALKS_PER_WEIGHTING = 16


@njit(cache=True, nogil=True)
def walk(
    expand: int, observe: int, width: int, states: Any, parents: Any, flags: Any, starts: int
) -> tuple[int, int]:
    """Fill the arrays, whose first `starts` states are given.

    Returns how many states there are, and the one in which the spec has an error, if any.
    A walk keeps every successor that it passes. Once none is new, the next walk starts from a
    state that was passed. The weight for each action changes now and then, so that some go deep.
    """
    np.random.seed(starts)
    rows, labels = np.empty((width + 1, states.shape[1]), np.uint64), np.empty(width + 1, np.uint16)
    # Two states with one hash lose us a sample, and nothing else.
    seen = np.zeros(4 * len(states), np.uint32)
    passed, waiting = np.arange(len(states)), starts
    weights = np.ones(64)
    for start in range(starts):
        _is_new(seen, hash_of(states, start, states.shape[1]))
        call(observe, (address(states, start), address(flags, start)))
    found, current, walks = starts, -1, 0
    while (waiting or current >= 0) and found + width <= len(states):
        if current < 0:
            place, waiting = np.random.randint(waiting), waiting - 1
            current, passed[place] = passed[place], passed[waiting]
            if walks % WALKS_PER_WEIGHTING == 0:
                weights = np.random.random(len(weights)) ** 3
            walks += 1
        count = call(
            expand, (address(states, current), address(rows, 0), address(labels, 0), np.int64(0))
        )
        if count < 0:
            return found, current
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
            if chosen < 0 or np.random.random() * total < weight:
                chosen, other = found, chosen
            if other >= 0:
                passed[waiting], waiting = other, waiting + 1
            found += 1
        current = chosen
    return found, NO_FAULT


@njit(forceinline=True)
def _is_new(seen: Any, tag: Any) -> bool:
    mark, slot = np.uint32(tag) | np.uint32(1), np.int64(tag) % len(seen)
    while seen[slot]:
        if seen[slot] == mark:
            return False
        slot = (slot + 1) % len(seen)
    seen[slot] = mark
    return True
