"""Compares what an engine makes of some states with what CPython does.

A counterexample is always replayed, but "holds" has no trace, so a miscompilation could pass for
one. CPython is far too slow for every state. The sample depends only on the configuration.
"""

import random
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from model.compiler import ir
from model.lang import narration, reference
from model.lang.errors import SpecError
from model.lang.records import Codes, decode
from model.traces.replay import Disagreement

T = TypeVar("T")

# Work is counted in scalars copied, and running a function costs as much as this many.
CALL = 25
_MAX_SHOWN = 400  # characters of a state
# An action's successors, of which there are none if it is disabled. None is an error in the spec.
Successors = set[Codes] | None


class CrossCheck:
    def __init__(self, program: ir.Program) -> None:
        self.program, self.spec = program, program.spec
        self.random = random.Random(repr(self.spec.values))
        # A run may add an invariant of its own, for deadlock.
        declared = {each.function for each in self.spec.declarations}
        invariants = [each for each in program.invariants if each.source.function in declared]
        simple = invariants + program.lemmas + program.witnesses
        # Each with its place in what the function returns, if that is a pair.
        self.predicates: list[tuple[ir.Predicate, int | None]] = [(each, None) for each in simple]
        self.predicates += [(pair[side], side) for pair in program.liveness for side in (0, 1)]
        self.cost_of_step = CALL + len(program.slots)
        # An action runs once for each way of choosing. Predicates share one copy of the state.
        runs = max(len(program.transitions), len(self.spec.actions)) + 1
        self.cost_of_state = runs * self.cost_of_step + CALL * len(self.predicates)

    def step(self, state: Codes, action: int, found: Successors, is_reachable: bool) -> None:
        instance = self.spec.actions[action]

        def run() -> set[Codes]:
            with narration.discarded():
                return {move.state for move in reference.outcomes(self.spec, instance, state)}

        what = f"what {instance.label} does"
        self._compare(run, found, state, is_reachable, what, instance.place)

    def truths(self, state: Codes, found: dict[int, bool | None], is_reachable: bool) -> None:
        """`found` has the values of some of `predicates`, by position."""
        s = decode(self.spec.state, state)
        for position, holds in found.items():
            predicate, side = self.predicates[position]

            def run(source: Any = predicate.source, side: int | None = side) -> bool:
                value = reference.value_of(source, s)
                return bool(value if side is None else value[side])

            part = "" if side is None else f"the {('trigger', 'goal')[side]} of "
            source = predicate.source
            self._compare(run, holds, state, is_reachable, part + source.label, source.place)

    def terminal(self, state: Codes, found: bool | None, is_reachable: bool) -> None:
        """`found` says whether any `@terminal` holds."""
        terminals = self.spec.terminals

        def run() -> bool:
            return any(reference.evaluate_all(self.spec, terminals, state).values())

        if terminals:
            self._compare(run, found, state, is_reachable, terminals[0].name, terminals[0].place)

    def _compare(
        self,
        run: Callable[[], T],
        found: T | None,
        state: Codes,
        is_reachable: bool,
        what: str,
        place: str,
    ) -> None:
        expected: T | None
        try:
            expected = run()
        except SpecError as error:
            if found is not None and is_reachable:
                problem = f"{error.problem} (where the state is {self._show(state)})"
                raise SpecError(problem, error.place) from None
            if self._is_in_narration(error):
                return  # It may count on the state's being reachable.
            expected = None
        if found != expected:
            raise Disagreement(self.spec, f"{what} where the state is {self._show(state)}", place)

    def _is_in_narration(self, error: SpecError) -> bool:
        frames = traceback.walk_tb((error.__cause__ or error).__traceback__)
        places = {f"{frame.f_code.co_filename}:{line}" for frame, line in frames}
        return not self.program.narration.isdisjoint(places)

    def _show(self, state: Codes) -> str:
        text = repr(decode(self.spec.state, state))
        return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
