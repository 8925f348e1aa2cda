"""The graph for tours: the goals on each edge, and shortest routes to those that are wanted."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.engines.native.calls import call, each_at_once
from model.engines.native.codegen import NativeCode
from model.engines.native.cycles import Graph, Mask

UNSEEN, START = -1, -2  # in place of the edge that led to a state
DONE, NEEDS_EDGES, NEEDS_LABELS = range(3)


class Edges(NamedTuple):
    """State i has the edges offsets[i] to offsets[i + 1], those that change nothing included."""

    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    labels: NDArray[np.uint32]  # Edges are many, and what they do is one of few.
    meanings: NDArray[np.uint64]  # for each label, a bit for each goal, and last its action


def label_edges(code: NativeCode, states: NDArray[np.uint64], graph: Graph, threads: int) -> Edges:
    """Expand each state of the search's graph again, with its goals."""

    def label(part: tuple[int, int]) -> Edges:
        start, stop = part
        moves = graph.targets[graph.offsets[start] : graph.offsets[stop]]
        return _label_part(code, states[start:stop], moves, start)

    cuts = [len(states) * each // threads for each in range(threads + 1)]
    parts = each_at_once(label, itertools.pairwise(cuts), threads)
    # Each part has numbered its own labels.
    meanings, numbers = np.unique(
        np.concatenate([each.meanings for each in parts]), axis=0, return_inverse=True
    )
    renumbered = numbers.ravel().astype(np.uint32)
    offsets, labels, edges, known = [np.zeros(1, np.int64)], [], 0, 0
    for each in parts:
        offsets.append(each.offsets[1:] + edges)
        labels.append(renumbered[known:][each.labels])
        edges, known = edges + len(each.targets), known + len(each.meanings)
    targets = np.concatenate([each.targets for each in parts])
    return Edges(np.concatenate(offsets), targets, np.concatenate(labels), meanings)


def _label_part(
    code: NativeCode, states: NDArray[np.uint64], moves: NDArray[np.uint32], first: int
) -> Edges:
    """`moves` has the search's targets of these states, and `first` is the number of the first."""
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
        arguments = code.expand, states, moves, graph, table, successors, done, first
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
