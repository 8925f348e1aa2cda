"""Slow, plain versions of the checker's algorithms, to compare the real ones with.

A graph here maps each state to a set of (action, successor). Fairness maps an action to its kind.
"""

import itertools

from model import STRONG, WEAK
from model.lang import reference


def successors(spec, state):
    return {(spec.actions.index(move.action), move.state) for move in reference.moves(spec, state)}


def reach(starts, onward):
    """The distance to everything that `onward` leads to."""
    distance = dict.fromkeys(starts, 0)
    queue = list(distance)
    for state in queue:
        for target in onward(state):
            if target not in distance:
                distance[target] = distance[state] + 1
                queue.append(target)
    return distance


def within(graph, states):
    return lambda state: [target for _, target in graph[state] if target in states]


def enabled(graph, state):
    return {action for action, target in graph[state] if target != state}


def is_fair(graph, states, taken, fairness):
    """Whether visiting all of `states` and taking all of `taken`, for ever, is fair."""
    for action, kind in fairness.items():
        chances = [action in enabled(graph, state) for state in states]
        is_owed = (kind is WEAK and all(chances)) or (kind is STRONG and any(chances))
        if is_owed and action not in taken:
            return False
    return True


def can_starve(graph, initial, trigger, goal, fairness):
    """Tries every set of strongly fair actions as the ones that are never enabled again."""
    reachable = reach(initial, within(graph, graph))
    waiting = reach((trigger & set(reachable)) - goal, within(graph, set(graph) - goal))
    strong = [action for action, kind in fairness.items() if kind is STRONG]
    for size in range(len(strong) + 1):
        for shunned in itertools.combinations(strong, size):
            left = {state for state in waiting if enabled(graph, state).isdisjoint(shunned)}
            ahead = {state: reach([state], within(graph, left)) for state in left}
            for cycle in {frozenset(t for t in ahead[s] if s in ahead[t]) for s in left}:
                taken = {a for s in cycle for a, t in graph[s] if t in cycle and t != s}
                if is_fair(graph, cycle, taken, fairness):
                    return True
    return False


def can_starve_by_definition(graph, initial, trigger, goal, fairness):
    """Tries every set of states as the ones that are visited for ever. For tiny graphs only."""
    reachable = reach(initial, within(graph, graph))
    waiting = reach((trigger & set(reachable)) - goal, within(graph, set(graph) - goal))
    for size in range(1, len(waiting) + 1):
        for states in map(set, itertools.combinations(waiting, size)):
            taken = {a for s in states for a, t in graph[s] if t in states and t != s}
            is_connected = (set(reach([s], within(graph, states))) == states for s in states)
            if all(is_connected) and is_fair(graph, states, taken, fairness):
                return True
    return False
