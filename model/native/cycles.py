"""Graph kernels for liveness: fair strongly connected components, and shortest walks."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from model.native.table import kernel

UNFAIR, WEAK, STRONG = range(3)
# An upper bound on what these kernels and their callers allocate.
BYTES_PER_STATE = 48


class Graph(NamedTuple):
    """State i has the edges offsets[i] to offsets[i + 1]. None leads from a state to itself."""

    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    actions: NDArray[np.uint16]


@kernel
def extend(graph: Graph, reached: Any, within: Any, stack: Any) -> None:
    """Mark all that is in reach of the marked states without leaving `within`."""
    offsets, targets, _ = graph
    for start in range(len(reached)):
        stack[0], size = start, int(reached[start])
        while size:
            size -= 1
            state = stack[size]
            for edge in range(offsets[state], offsets[state + 1]):
                target = targets[edge]
                if within[target] and not reached[target]:
                    reached[target] = True
                    if target < start:  # The others' turn is yet to come.
                        stack[size], size = target, size + 1


@kernel
def _is_fair(
    graph: Graph, members: Any, component: Any, fairness: Any, tally: Any, active: Any
) -> bool:
    """Whether a behaviour can stay in this component for ever. Retires the states that cannot."""
    offsets, targets, actions = graph
    enabled, last, taken = tally[0], tally[1], tally[2]
    for state in members:
        for edge in range(offsets[state], offsets[state + 1]):
            action = actions[edge]
            enabled[action] += last[action] != state
            last[action] = state
            taken[action] |= component[targets[edge]] == component[state]
    starved, pruned = False, False
    for state in members:
        for edge in range(offsets[state], offsets[state + 1]):
            action = actions[edge]
            if not taken[action] and fairness[action] == WEAK:
                starved |= enabled[action] == len(members)
            elif not taken[action] and fairness[action] == STRONG:
                # What is left without this state may still be fair: the next pass sees to it.
                active[state], pruned = False, True
    for state in members:
        active[state] &= pruned and not starved
        for edge in range(offsets[state], offsets[state + 1]):
            enabled[actions[edge]], last[actions[edge]], taken[actions[edge]] = 0, -1, 0
    return not starved and not pruned


@njit(cache=True, nogil=True)
def fair_components(graph: Graph, allowed: Any, fairness: Any) -> Any:
    """For each allowed state the number of its fair component, or -1.

    A behaviour may stutter, so a single state counts as a component. This is Tarjan's algorithm
    without recursion, repeated on what strong fairness leaves of each component.
    """
    offsets, targets, actions = graph
    count = len(allowed)
    active, fair = allowed.copy(), np.full(count, -1, np.int32)
    low, component = np.empty(count, np.int32), np.empty(count, np.int32)
    stack, trail = np.empty(count, np.int32), np.empty(count, np.int32)
    cursor, height = np.empty(count, np.int64), np.empty(count, np.int32)
    tally = np.zeros((3, len(fairness)), np.int64)
    tally[1] = -1
    while active.any():
        # `low` is -1 before a visit, and then the lowest position on the stack that is in reach.
        low[:], component[:] = -1, -1
        for root in range(count):
            if not active[root] or low[root] >= 0:
                continue
            depth, size, entering = -1, 0, root
            while entering >= 0 or depth >= 0:
                if entering >= 0:
                    depth += 1
                    trail[depth], cursor[depth], height[depth] = entering, offsets[entering], size
                    stack[size], low[entering] = entering, size
                    size, entering = size + 1, -1
                state = trail[depth]
                if cursor[depth] < offsets[state + 1]:
                    target = int(targets[cursor[depth]])
                    if active[target] and low[target] < 0:
                        entering = target  # This edge is looked at again on the way back.
                        continue
                    if low[target] >= 0 and component[target] < 0:
                        low[state] = min(low[state], low[target])
                    cursor[depth] += 1
                    continue
                if low[state] == height[depth] == size - 1:
                    # Most components are one state, which is fair if no fair action leaves it.
                    component[state], active[state], fair[state] = state, False, state
                    for edge in range(offsets[state], offsets[state + 1]):
                        if fairness[actions[edge]] != UNFAIR:
                            fair[state] = -1
                            break
                    size -= 1
                elif low[state] == height[depth]:
                    members = stack[height[depth] : size]
                    for member in members:
                        component[member] = state
                    if _is_fair(graph, members, component, fairness, tally, active):
                        for member in members:
                            fair[member] = state
                    size = height[depth]
                depth -= 1
    return fair


@njit(cache=True, nogil=True)
def shortest_walk(graph: Graph, starts: Any, trigger: Any, within: Any, ends: Any) -> Any:
    """The states of a shortest walk that meets `trigger`, and stays `within` from there to `ends`.

    It is empty if there is none. The search is over pairs of a state and whether it has triggered.
    """
    offsets, targets, _ = graph
    parent = np.full(2 * len(within), -1, np.int64)
    queue, size = np.empty(2 * len(within), np.uint32), 0
    for start in starts:
        node = 2 * start + (trigger[start] and within[start])
        parent[node], queue[size] = node, node
        size += 1
    head = 0
    while head < size:
        node = np.int64(queue[head])
        state, triggered = node // 2, node % 2 == 1
        head += 1
        if triggered and ends[state]:
            walk = [state]
            while parent[node] != node:
                node = parent[node]
                walk.append(node // 2)
            return np.array(walk[::-1])
        for edge in range(offsets[state], offsets[state + 1]):
            target = np.int64(targets[edge])
            onward = 2 * target + (within[target] and (triggered or trigger[target]))
            if parent[onward] < 0:
                parent[onward], queue[size] = node, onward
                size += 1
    return np.empty(0, np.int64)
