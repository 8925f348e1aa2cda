"""Graph kernels for tours: the goals on each edge, and shortest routes to those that are wanted."""

from typing import Any

import numpy as np
from numba import njit

from model.engines.native.kernels.table import (
    address,
    are_equal,
    call,
    enter,
    hash_of,
    index,
    probe,
)
from model.engines.native.routes import START, UNSEEN, Edges


@njit(cache=True, nogil=True)
def _doubled(array: Any) -> Any:
    return np.concatenate((array, array))


@njit(cache=True, nogil=True)
def label_edges(expand: int, width: int, goal_words: int, states: Any, moves: Any) -> Any:
    """Expand each state again, with its goals. `moves` has the search's targets, in their order."""
    rows, actions = (
        np.empty((width + 1, states.shape[1]), np.uint64),
        np.empty(width + 1, np.uint16),
    )
    marks = np.empty((width + 1, goal_words + 1), np.uint64)
    offsets = np.zeros(len(states) + 1, np.int64)
    targets = np.empty(len(moves) + len(states), np.uint32)
    labels = np.empty(len(targets), np.uint32)
    meanings, table = np.empty((64, goal_words + 1), np.uint64), np.zeros(128, np.uint64)
    edges, moved, known = 0, 0, 0
    for source in range(len(states)):
        pointers = address(states, source), address(rows, 0), address(actions, 0), address(marks, 0)
        count = call(expand, pointers)
        while edges + count > len(targets):
            targets, labels = _doubled(targets), _doubled(labels)
        while known + count > len(meanings):
            meanings, table = _doubled(meanings), np.zeros(2 * len(table), np.uint64)
            index(table, meanings, known)
        for row in range(count):
            marks[row, goal_words] = actions[row]
            tag = hash_of(marks, row, goal_words + 1)
            label = probe(table, meanings, marks, row, tag)
            if label < 0:
                for word in range(goal_words + 1):
                    meanings[known, word] = marks[row, word]
                enter(table, ~label, tag, known)
                label, known = known, known + 1
            changes = not are_equal(rows, row, states, source)
            targets[edges] = moves[moved] if changes else source
            labels[edges] = label
            edges, moved = edges + 1, moved + changes
        offsets[source + 1] = edges
    return offsets, targets[:edges], labels[:edges], meanings[:known]


@njit(cache=True, nogil=True)
def search(
    graph: Edges, starts: Any, safe: Any, usable: Any, wanted: Any, ends: Any, limit: int
) -> Any:
    """Search through `safe` states and `usable` labels, to a `wanted` label or one of `ends`.

    Gives that last edge or UNSEEN, the edge into each state, and each label's first edge in turn.
    """
    offsets, targets, labels, meanings = graph
    via, queue = np.full(len(safe), UNSEEN, np.int64), np.empty(len(safe), np.uint32)
    is_met, firsts = np.zeros(len(meanings), np.bool_), np.empty(len(meanings), np.int64)
    head, size, met = 0, 0, 0
    for start in starts:
        via[start], queue[size] = START, start
        size += 1
    for _ in range(limit):
        frontier, head = queue[head:size], size
        for state in frontier:
            for edge in range(offsets[state], offsets[state + 1]):
                label, target = labels[edge], targets[edge]
                if not (usable[label] and safe[target]):
                    continue
                if wanted[label] or ends[target]:
                    return edge, via, firsts[:met]
                if not is_met[label]:
                    is_met[label], firsts[met] = True, edge
                    met += 1
                if via[target] == UNSEEN:
                    via[target], queue[size] = edge, target
                    size += 1
        if head == size:
            break
    return UNSEEN, via, firsts[:met]
