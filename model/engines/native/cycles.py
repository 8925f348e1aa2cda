"""The graph for liveness: fair strongly connected components, and shortest walks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.engines.native.calls import call

Mask = NDArray[np.bool_]

UNFAIR, WEAK, STRONG = range(3)
# An upper bound on what these kernels and their callers allocate.
BYTES_PER_STATE = 48


class Graph(NamedTuple):
    """State i has the edges offsets[i] to offsets[i + 1]. None leads from a state to itself."""

    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    actions: NDArray[np.uint16]


def extend(graph: Graph, reached: Mask, within: Mask) -> None:
    """Mark all that is in reach of the marked states without leaving `within`."""
    call("cycles.extend", graph, reached, within, np.empty(len(within), np.uint32))


def fair_components(graph: Graph, allowed: Mask, fairness: NDArray[np.int8]) -> NDArray[np.int32]:
    """For each allowed state the number of its fair component, or -1.

    A behaviour may stutter, so a single state counts as a component.
    """
    count = len(allowed)
    active, fair = allowed.copy(), np.full(count, -1, np.int32)
    work, cursor = np.empty((5, count), np.int32), np.empty(count, np.int64)
    tally = np.zeros((3, len(fairness)), np.int64)
    tally[1] = -1
    while active.any():  # again on what strong fairness leaves of each component
        work[:2] = -1
        call("cycles.components", graph, active, fairness, fair, work, cursor, tally)
    return fair


def shortest_walk(
    graph: Graph, starts: NDArray[np.int64], trigger: Mask, within: Mask, ends: Mask
) -> list[int]:
    """The states of a shortest walk that meets `trigger`, and stays `within` from there to `ends`.

    It is empty if there is none. The search is over pairs of a state and whether it has triggered.
    """
    parent, queue = np.full(2 * len(within), -1, np.int64), np.empty(2 * len(within), np.uint32)
    nodes = [call("cycles.walk", graph, starts, trigger, within, ends, parent, queue)]
    if nodes[0] < 0:
        return []
    while (before := int(parent[nodes[-1]])) != nodes[-1]:
        nodes.append(before)
    return [node // 2 for node in reversed(nodes)]
