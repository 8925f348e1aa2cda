"""Finds a fair behaviour that meets a trigger and never reaches the goal."""

import numpy as np
from numpy.typing import NDArray

from model.engines.native import cycles
from model.engines.native.cycles import Graph, Mask


class Lasso:
    """A shortest walk into a fair component, and then a fair loop inside it."""

    def __init__(self, graph: Graph, fairness: NDArray[np.int8], stem: list[int], inside: Mask):
        self._graph, self._fairness, self._inside = graph, fairness, inside
        self.states = stem
        self.loop = len(stem) - 1
        self.actions: dict[int, int] = {}  # by the position of the state that it leads to
        while (action := self._unsatisfied()) is not None:
            self._satisfy(action)
            if self._unsatisfied() is None:
                self._walk_to(np.arange(len(inside)) == self.states[self.loop])

    def _enabled(self, state: int) -> set[int]:
        offsets, _, actions = self._graph
        return set(actions[offsets[state] : offsets[state + 1]].tolist())

    def _unsatisfied(self) -> int | None:
        """An action whose fairness the loop so far breaks, or None."""
        enabled = [self._enabled(state) for state in self.states[self.loop :]]
        required = [a for a in set.intersection(*enabled) if self._fairness[a] == cycles.WEAK]
        required += [a for a in set.union(*enabled) if self._fairness[a] == cycles.STRONG]
        return min(set(required) - set(self.actions.values()), default=None)

    def _satisfy(self, action: int) -> None:
        """Extend the loop to take the action or, if it only leads out, to where it is disabled."""
        offsets, targets, actions = self._graph
        edges = np.flatnonzero(actions == action)
        sources = np.searchsorted(offsets, edges, side="right") - 1
        internal = self._inside[sources] & self._inside[targets[edges]]
        marked = np.zeros_like(self._inside)
        if not internal.any():
            marked[sources] = True
            self._walk_to(~marked)
            return
        marked[sources[internal]] = True
        self._walk_to(marked)
        edge = edges[internal & (sources == self.states[-1])][0]
        self.actions[len(self.states)] = action
        self.states.append(int(targets[edge]))

    def _walk_to(self, ends: Mask) -> None:
        start = np.array(self.states[-1:], np.int64)
        trigger = np.arange(len(ends)) == start[0]
        walk = cycles.shortest_walk(self._graph, start, trigger, self._inside, ends)
        self.states += walk[1:]


def recurrent(graph: Graph, fairness: NDArray[np.int8]) -> Mask:
    """The states that a fair behaviour can visit for ever. They serve every property."""
    return cycles.fair_components(graph, np.ones(len(graph.offsets) - 1, np.bool_), fairness) >= 0


def find_lasso(
    graph: Graph,
    initial: int,
    trigger: Mask,
    goal: Mask,
    fairness: NDArray[np.int8],
    recurring: Mask,
    avoided: Mask | None = None,
) -> Lasso | None:
    """A counterexample to `trigger ~> goal`, or None. `recurring` comes from `recurrent`.

    The first `initial` states of the graph are the initial ones. It has no state of `avoided`.
    """
    if not (recurring & ~goal).any():
        return None
    if avoided is not None and avoided.any():
        graph, goal = _ending_at(graph, avoided), goal | avoided
        reached = np.arange(len(goal)) < initial
        cycles.extend(graph, reached, ~avoided)
        trigger = trigger & reached
    waiting = trigger & ~goal
    cycles.extend(graph, waiting, ~goal)
    components = cycles.fair_components(graph, waiting & recurring, fairness)
    if components.max() < 0:
        return None
    stem = cycles.shortest_walk(graph, np.arange(initial), trigger, ~goal, components >= 0)
    return Lasso(graph, fairness, stem, components == components[stem[-1]]) if stem else None


def _ending_at(graph: Graph, ends: Mask) -> Graph:
    """Edges into `ends` stay, since fairness depends on which actions are enabled."""
    counts = np.diff(graph.offsets)
    kept = np.repeat(~ends, counts)
    offsets = np.concatenate([[0], np.cumsum(counts * ~ends)])
    return Graph(offsets, graph.targets[kept], graph.actions[kept])
