"""The kernels of the graph for tours. model/engines/native/routes.py explains their arguments."""

from typing import Any

from model.engines.native.kernels.table import (
    address,
    apart,
    are_equal,
    call,
    enter,
    hash_of,
    probe,
)
from model.engines.native.routes import DONE, NEEDS_EDGES, NEEDS_LABELS, UNSEEN, Edges


@apart
def label_edges(
    expand: int,
    states: Any,
    moves: Any,
    graph: Edges,
    table: Any,
    successors: Any,
    done: Any,
    first: int,
) -> int:
    """Goes on from where `done` says, until an array is full."""
    offsets, targets, labels, meanings = graph
    rows, actions, marks = successors
    words = marks.shape[1]
    for source in range(done[0], len(states)):
        pointers = address(states, source), address(rows, 0), address(actions, 0), address(marks, 0)
        count, edges, moved, known = call(expand, pointers), offsets[source], done[1], done[2]
        if edges + count > len(targets):
            return NEEDS_EDGES
        if known + count > len(meanings):
            return NEEDS_LABELS
        for row in range(count):
            marks[row, words - 1] = actions[row]
            tag = hash_of(marks, row, words)
            label = probe(table, meanings, marks, row, tag)
            if label < 0:
                for word in range(words):
                    meanings[known, word] = marks[row, word]
                enter(table, ~label, tag, known)
                label, known = known, known + 1
            changes = not are_equal(rows, row, states, source)
            targets[edges] = moves[moved] if changes else first + source
            labels[edges] = label
            edges, moved = edges + 1, moved + changes
        offsets[source + 1], done[0], done[1], done[2] = edges, source + 1, moved, known
    return DONE


@apart
def search(graph: Edges, starts: int, masks: Any, limit: int, found: Any) -> int:
    offsets, targets, labels = graph.offsets, graph.targets, graph.labels
    safe, usable, wanted, ends = masks
    via, queue, is_met, firsts = found
    head, size, met = 0, starts, 0
    for _ in range(limit):
        first, head = head, size
        for place in range(first, head):
            for edge in range(offsets[queue[place]], offsets[queue[place] + 1]):
                label, target = labels[edge], targets[edge]
                if not (usable[label] and safe[target]):
                    continue
                if wanted[label] or ends[target]:
                    return edge
                if not is_met[label]:
                    is_met[label], firsts[met] = True, edge
                    met += 1
                if via[target] == UNSEEN:
                    via[target], queue[size] = edge, target
                    size += 1
        if head == size:
            break
    return UNSEEN
