"""The graph for tours: the goals on each edge, and shortest routes to those that are wanted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.engines.native.calls import call
from model.engines.native.codegen import NativeCode
from model.engines.native.cycles import Mask

UNSEEN, START = -1, -2  # in place of the edge that led to a state
DONE, NEEDS_EDGES, NEEDS_LABELS = range(3)


class Edges(NamedTuple):
    """State i has the edges offsets[i] to offsets[i + 1], those that change nothing included."""

    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    labels: NDArray[np.uint32]  # Edges are many, and what they do is one of few.
    meanings: NDArray[np.uint64]  # for each label, a bit for each goal, and last its action


def label_edges(code: NativeCode, states: NDArray[np.uint64], moves: NDArray[np.uint32]) -> Edges:
    """Expand each state again, with its goals. `moves` has the search's targets, in their order."""
    width, words, room = code.max_successors + 1, code.goal_words + 1, len(moves) + len(states)
    successors = (
        np.empty((width, states.shape[1]), np.uint64),
        np.empty(width, np.uint16),
        np.empty((width, words), np.uint64),
    )
    offsets, meanings = np.zeros(len(states) + 1, np.int64), np.empty((64, words), np.uint64)
    targets, labels = np.empty(room, np.uint32), np.empty(room, np.uint32)
    table = np.zeros(128, np.uint64)
    done = np.zeros(3, np.int64)  # states, moves and labels
    while True:
        graph = Edges(offsets, targets, labels, meanings)
        arguments = code.expand, states, moves, graph, table, successors, done
        if (status := call("routes.label_edges", *arguments)) == DONE:
            edges = slice(offsets[-1])
            return Edges(offsets, targets[edges], labels[edges], meanings[: done[2]])
        if status == NEEDS_EDGES:
            targets, labels = np.tile(targets, 2), np.tile(labels, 2)
        else:
            meanings, table = np.tile(meanings, (2, 1)), np.zeros(2 * len(table), np.uint64)
            call("table.index", table, meanings, int(done[2]))


def search(
    graph: Edges,
    starts: NDArray[np.int64],
    safe: Mask,
    usable: Mask,
    wanted: Mask,
    ends: Mask,
    limit: int,
) -> tuple[int, NDArray[np.int64], NDArray[np.int64]]:
    """Search through `safe` states and `usable` labels, to a `wanted` label or one of `ends`.

    Gives that last edge or UNSEEN, the edge into each state, and each label's first edge in turn.
    """
    via, queue = np.full(len(safe), UNSEEN), np.empty(len(safe), np.uint32)
    is_met, firsts = np.zeros(len(graph.meanings), np.bool_), np.empty(len(graph.meanings), int)
    via[starts], queue[: len(starts)] = START, starts
    masks, found = (safe, usable, wanted, ends), (via, queue, is_met, firsts)
    last = call("routes.search", graph, len(starts), masks, limit, found)
    return last, via, firsts[: is_met.sum()]
