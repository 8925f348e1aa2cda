"""What the breadth-first search in `kernels/search.py` works on.

The array of states is also the queue, and is taken a batch at a time. `look_up` expands a batch and
looks up its successors; it changes nothing else, so any number of threads may do so at once.
`commit` numbers the successors that are new, one batch after another. What a lookup does not
find, the commit looks up again, so each state gets the number that a single thread would give it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

EXPANDED, FOUND, EDGES, DEADLOCK = range(4)  # positions in Arrays.counters
SIZE, ROWS, STUCK, FAULT = range(4)  # positions in Batch.counters; the last two are states, or -1
DONE, NEEDS_STATES, NEEDS_EDGES, FAULTED = range(4)
TERMINAL = 0  # the predicate under which a state with no successor is no deadlock
NO_PARENT = 2**32 - 1
RECENT = 2**15  # entries in Batch.recent, which fit in a core's own cache


class Arrays(NamedTuple):
    counters: NDArray[np.int64]
    states: NDArray[np.uint64]
    parents: NDArray[np.uint32]
    table: NDArray[np.uint64]
    seen: NDArray[np.uint64]  # a bit for each predicate that has been true
    first_seen: NDArray[np.int64]  # for each predicate, the first state where it is true, or -1
    fired: NDArray[np.uint64]  # a bit for each transition
    first_fired: NDArray[np.int64]  # for each of those, the first state where it is enabled, or -1
    # The graph, empty unless liveness or tours need it. Edges that change nothing are left out.
    flags: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    actions: NDArray[np.uint16]


class Batch(NamedTuple):
    """Some states' successors, and what the lookup found of them."""

    counters: NDArray[np.int64]
    fired: NDArray[np.uint64]  # in any batch of this thread
    first_fired: NDArray[np.int64]
    # Neighbours in the queue share many successors. This has the last row with each hash.
    recent: NDArray[np.uint32]
    wires: NDArray[np.uint64]  # of the circuit
    outputs: NDArray[np.uint64]
    # For each state:
    flags: NDArray[np.uint64]
    ends: NDArray[np.int64]  # of its edges
    # For each successor, less most repeats:
    rows: NDArray[np.uint64]
    tags: NDArray[np.uint64]
    parents: NDArray[np.uint32]
    numbers: NDArray[np.int64]  # negative until it is found or added
    # For each edge:
    targets: NDArray[np.uint32]  # rows
    actions: NDArray[np.uint16]
