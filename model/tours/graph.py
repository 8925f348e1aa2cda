"""The state graph with the tours' goals on its edges. A set of goals is an int, a bit for each."""

from typing import Any

import numpy as np

from model.compiler import ir
from model.engines.explore import Explorer
from model.engines.native import routes
from model.lang import reference
from model.lang.records import Codes
from model.tours.saved import format_step

Route = list[int]  # edges


class GoalGraph:
    def __init__(self, program: ir.Program, explorer: Explorer) -> None:
        search, code = explorer.search, explorer.code
        self._labels = [action.label for action in program.spec.actions]
        initial: dict[Codes, int] = {}
        for number, move in enumerate(reference.initial_moves(program.spec)):
            initial.setdefault(move.state, number)
        self._starts = [initial[search.state(each)] for each in range(explorer.initial)]
        states = search.arrays.states[: search.found]
        self._edges = graph = routes.label_edges(code, states, explorer.graph(), search.threads)
        self._safe = explorer.unbroken()
        self._goals, self._actions = graph.meanings[:, :-1], graph.meanings[:, -1].astype(np.int64)
        self.reachable = _number(np.bitwise_or.reduce(self._goals))

        is_fair = np.array([each.fairness is not None for each in program.spec.actions], np.bool_)
        self._fair, self._any = is_fair[self._actions], np.ones(len(self._goals), np.bool_)
        self._no_states, self._at_rest = np.zeros_like(self._safe), np.ones_like(self._safe)
        sources = np.repeat(np.arange(search.found, dtype=np.uint32), np.diff(graph.offsets))
        self._at_rest[sources[self._fair[graph.labels] & (graph.targets != sources)]] = False

        starts = np.flatnonzero(self._safe[: explorer.initial])
        _, self._tree, firsts = routes.search(
            graph, starts, self._safe, self._any, ~self._any, self._no_states, search.found
        )
        so_far = np.bitwise_or.accumulate(self._goals[graph.labels[firsts]])
        new = np.diff(so_far, axis=0, prepend=np.uint64(0))
        # For each goal that can be had without breaking a property, nearest first: its first edge.
        self.first_edges = {
            goal: int(firsts[row])
            for row in np.flatnonzero(new.any(axis=1))
            for goal in members(_number(new[row]))
        }

    def source(self, edge: int) -> int:
        return int(np.searchsorted(self._edges.offsets, edge, side="right")) - 1

    def target(self, edge: int) -> int:
        return int(self._edges.targets[edge])

    def goals(self, route: Route) -> int:
        """The goals that a route covers."""
        return _number(np.bitwise_or.reduce(self._goals[self._edges.labels[route]]))

    def steps_of(self, route: Route) -> list[str]:
        """The route's steps, as a file of tours has them."""
        steps = (
            format_step(self._labels[action], outcome) for action, outcome in map(self._move, route)
        )
        return [format_step("", self._starts[self.source(route[0])]), *steps]

    def _move(self, edge: int) -> tuple[int, int]:
        """The edge's action, and which of that action's outcomes it is."""
        first = self._edges.offsets[self.source(edge)]
        *earlier, action = self._actions[self._edges.labels[first : edge + 1]].tolist()
        return action, earlier.count(action)

    def from_the_start(self, goal: int) -> Route:
        """A shortest route from an initial state that covers the goal."""
        return self._back(self._tree, self.first_edges[goal])

    def to_nearest(self, state: int, goals: int, limit: int) -> Route:
        """A shortest route of at most `limit` steps that covers one of the goals, or none."""
        words = np.frombuffer(goals.to_bytes(8 * self._goals.shape[1], "little"), "<u8")
        used = np.flatnonzero(words)
        wanted = (self._goals[:, used] & words[used]).any(axis=1)
        return self._search(state, self._any, wanted, self._no_states, limit) if goals else []

    def to_rest(self, state: int) -> Route:
        """A shortest route of fair actions to a state that no fair action changes."""
        if self._at_rest[state]:
            return []
        return self._search(state, self._fair, ~self._any, self._at_rest, len(self._safe))

    def _search(self, state: int, usable: Any, wanted: Any, ends: Any, limit: int) -> Route:
        starts = np.array([state], np.int64)
        last, via, _ = routes.search(self._edges, starts, self._safe, usable, wanted, ends, limit)
        return self._back(via, last)

    def _back(self, via: Any, edge: int) -> Route:
        route = []
        while edge >= 0:
            route.append(int(edge))
            edge = via[self.source(edge)]
        return route[::-1]


def members(goals: int) -> list[int]:
    return [bit for bit in range(goals.bit_length()) if goals >> bit & 1]


def _number(words: Any) -> int:
    return int.from_bytes(words.astype("<u8").tobytes(), "little")
