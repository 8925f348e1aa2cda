"""The kernels of `model/engines/native/cycles.py`, which says what each one finds."""

from typing import Any

import numpy as np

from model.engines.native.cycles import STRONG, UNFAIR, WEAK, Graph
from model.engines.native.kernels.table import apart


@apart
def extend(graph: Graph, reached: Any, within: Any, stack: Any) -> int:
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
    return 0


@apart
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


@apart
def components(
    graph: Graph, active: Any, fairness: Any, fair: Any, work: Any, cursor: Any, tally: Any
) -> int:
    """Tarjan's algorithm, without recursion."""
    offsets, targets, actions = graph
    # `low` is -1 before a visit, and then the lowest position on the stack that is in reach.
    low, component, stack, trail, height = work[0], work[1], work[2], work[3], work[4]
    for root in range(len(active)):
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
    return 0


@apart
def walk(
    graph: Graph, starts: Any, trigger: Any, within: Any, ends: Any, parent: Any, queue: Any
) -> Any:
    """Returns the last node, or -1. A node is twice its state, and one more once triggered."""
    offsets, targets, _ = graph
    size = 0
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
            return node
        for edge in range(offsets[state], offsets[state + 1]):
            target = np.int64(targets[edge])
            onward = 2 * target + (within[target] and (triggered or trigger[target]))
            if parent[onward] < 0:
                parent[onward], queue[size] = node, onward
                size += 1
    return -1
