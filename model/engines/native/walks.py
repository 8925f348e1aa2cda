"""Finds reachable states by random walks with a spec's successor function.

A breadth-first search of a large model would see only its first steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.engines.native.calls import call
from model.engines.native.codegen import NativeCode

NO_FAULT = -1


class Scratch(NamedTuple):
    rows: NDArray[np.uint64]  # one state's successors
    labels: NDArray[np.uint16]  # and their actions
    seen: NDArray[np.uint32]  # Two states with one hash lose us a sample, and nothing else.
    passed: NDArray[np.int64]  # the states that no walk has left yet
    weights: NDArray[np.float64]
    seed: NDArray[np.uint64]
    faulted: NDArray[np.int64]


def walk(
    code: NativeCode,
    states: NDArray[np.uint64],
    parents: NDArray[np.int64],
    flags: NDArray[np.uint64],
    starts: int,
) -> tuple[int, int]:
    """Fill the arrays, whose first `starts` states are given.

    Returns how many states there are, and the one in which the spec has an error, if any.
    """
    scratch = Scratch(
        rows=np.empty((code.max_successors + 1, states.shape[1]), np.uint64),
        labels=np.empty(code.max_successors + 1, np.uint16),
        seen=np.zeros(4 * len(states), np.uint32),
        passed=np.arange(len(states)),
        weights=np.ones(64),
        seed=np.array([starts], np.uint64),
        faulted=np.array([NO_FAULT]),
    )
    found = call("walks.walk", code.expand, code.observe, states, parents, flags, starts, scratch)
    return found, int(scratch.faulted[0])
