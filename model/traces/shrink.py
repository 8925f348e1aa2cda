"""Drops the steps that a lasso's loop does not need.

Nothing else can be shortened: the explorer's way to a broken invariant is a shortest one, and so is
its way to the first state that lies on a fair loop.
"""

import functools
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from model.lang import reference
from model.lang.declarations import Fairness, Instance, Spec
from model.lang.outcome import Behaviour
from model.lang.records import Codes
from model.lang.reference import Move
from model.traces import replay

# Choosing among n steps can take 2**n tries. Past this many the loop stays as it is.
MAX_TRIES = 20_000


@dataclass(frozen=True)
class _Walk:
    """The part of an unfinished loop that decides how it may go on."""

    state: Codes
    unsatisfied: frozenset[Instance]  # the fair actions that it would neglect if it closed here
    taken: frozenset[Instance]  # of the strongly fair ones
    missing: frozenset[str]  # the witnesses that it has yet to pass through


_Steps = tuple[Move, "_Steps"] | None  # last first


def shrink(
    spec: Spec, prop: str, behaviour: Behaviour, windows: Collection[str | None] = ()
) -> Behaviour:
    """Shorten a lasso's loop. It stays fair, and the trace passes through the same windows."""
    if behaviour.loop is None or behaviour.loop == len(behaviour.states) - 1:
        return behaviour
    moves = replay.moves_of(spec, behaviour)
    stem, loop = moves[: behaviour.loop + 1], moves[behaviour.loop + 1 :]
    search = _Search(spec, [move.action for move in loop if move.action], windows)
    missing = search.witnessed(loop) - search.witnessed(stem)
    for liveness in spec.liveness:
        if liveness.name == prop and replay.waiting(spec, liveness, stem)[-1]:
            found = search.shortest(liveness, stem[-1].state, missing)
            loop = found if found is not None and len(found) < len(loop) else loop
    moves = stem + loop
    actions = {n: spec.actions.index(m.action) for n, m in enumerate(moves) if n and m.action}
    return Behaviour([move.state for move in moves], behaviour.loop, actions)


class _Search:
    """A breadth-first search among the subsequences of a loop's actions."""

    def __init__(self, spec: Spec, actions: list[Instance], windows: Collection[str | None]):
        self._spec = spec
        self._windows = [each for each in spec.witnesses if each.name in windows]
        self._changes = functools.cache(self._find_changes)
        # For each position, where each action next comes. Its first chance is as good as any.
        self._next: list[dict[Instance, int]] = [{}]
        for position in reversed(range(len(actions))):
            self._next.append(self._next[-1] | {actions[position]: position + 1})
        self._next.reverse()

    def witnessed(self, moves: Sequence[Move]) -> frozenset[str]:
        return frozenset(
            each.name
            for each in self._windows
            if any(reference.evaluate(self._spec, each, move.state) for move in moves)
        )

    def _find_changes(self, action: Instance, state: Codes) -> list[Move]:
        return [m for m in reference.outcomes(self._spec, action, state) if m.state != state]

    def shortest(
        self, liveness: Instance, start: Codes, missing: frozenset[str]
    ) -> list[Move] | None:
        fair = frozenset(each for each in self._spec.actions if liveness.counts_on(each))
        strong = frozenset(each for each in fair if each.fairness is Fairness.STRONG)

        def enabled(among: frozenset[Instance], state: Codes) -> frozenset[Instance]:
            return frozenset(each for each in among if self._changes(each, state))

        def after(walk: _Walk, move: Move) -> _Walk:
            taken = walk.taken | (strong & {move.action})
            unsatisfied = enabled(walk.unsatisfied | strong, move.state) | (
                walk.unsatisfied & strong
            )
            unsatisfied -= taken | {move.action}
            return _Walk(move.state, unsatisfied, taken, walk.missing - self.witnessed([move]))

        first = _Walk(start, enabled(fair, start), frozenset(), missing)
        queue: deque[tuple[_Walk, int, _Steps]] = deque([(first, 0, None)])
        earliest = {first: 0}
        for _ in range(MAX_TRIES):
            if not queue:
                break
            walk, position, steps = queue.popleft()
            if walk.state == start and not (walk.unsatisfied or walk.missing):
                return _in_order(steps)
            for action, later in self._next[position].items():
                for move in self._changes(action, walk.state):
                    _, has_goal = reference.evaluate(self._spec, liveness, move.state)
                    if not has_goal and later < earliest.get(to := after(walk, move), later + 1):
                        earliest[to] = later
                        queue.append((to, later, (move, steps)))
        return None


def _in_order(steps: _Steps) -> list[Move]:
    moves = []
    while steps:
        move, steps = steps
        moves.append(move)
    return moves[::-1]
