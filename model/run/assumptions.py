"""Compares a configuration that has some assumptions on with the same one that has them off."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from model.compiler import ir
from model.engines import conditions
from model.engines.explore import Explorer
from model.engines.limits import Limits, initial_states
from model.lang import loader, reference
from model.lang.declarations import Settings, Spec
from model.lang.errors import UsageError
from model.run.results import Fit
from model.traces import replay


def switched(spec: Spec, settings: Settings) -> Spec | None:
    """The spec with as many of these settings as it accepts, or None if there are none."""
    changed = _load(spec, settings) if settings else None
    if changed is None:
        for name, value in settings.items():
            changed = _load(changed or spec, {name: value}) or changed
    return changed


def _load(spec: Spec, settings: Settings) -> Spec | None:
    try:
        return loader.load(loader.sources[spec], {**spec.settings, **settings})
    except UsageError:  # A spec may refuse a mix that it does not model.
        return None


@dataclass(frozen=True)
class Difference:
    """What the assumptions change, other than by excluding a step into a window."""

    windows: list[ir.Expr]
    steps: dict[str, ir.Expr]  # by action: where it differs
    others: Iterator[str]  # what differs apart from steps; lazy, since that may reach a limit
    fair_actions: list[str]  # that they change in any way

    @classmethod
    def between(
        cls, on: ir.Program, off: ir.Program, windows: Collection[str], limits: Limits
    ) -> "Difference":
        window = conditions.inside(off, windows)
        parts = [each.value for each in off.witnesses if each.source.name in windows]
        if [slot.max_code for slot in on.slots] != [slot.max_code for slot in off.slots]:
            return cls(parts, {}, iter(["the state's fields"]), [])
        steps = conditions.unmatched_steps(off, on, window)
        for label, added in conditions.unmatched_steps(on, off).items():
            steps[label] = ir.or_(steps.get(label, ir.FALSE), added)
        fair = [each.name for each in off.spec.actions if each.fairness and each.label in steps]
        outside = {label: ir.and_(ir.not_(window), where) for label, where in steps.items()}
        others = _other_differences(on, off, windows, limits)
        return cls(parts, outside, others, list(dict.fromkeys(fair)))

    @functools.cached_property
    def other(self) -> str | None:
        return next(self.others, None)

    def shows_in(self, explorer: Explorer) -> bool:
        """If not, the search with the assumptions on has covered all that avoids the windows."""
        return bool(self.other) or any(map(explorer.has_met, self.steps.values()))

    def fit(self, explorer: Explorer, assumptions: Collection[str], spec: Spec) -> Fit:
        """`explorer` has searched `spec`, which has the assumptions off."""
        excess = self.other
        found = {k: explorer.way_to([where], self.windows) for k, where in self.steps.items()}
        ways = [(label, way) for label, way in found.items() if way]
        if ways and not excess:
            label, way = min(ways, key=lambda each: len(each[1].states))
            before = [move.action.label for move in replay.moves_of(spec, way)[1:] if move.action]
            excess = f"{label} " + (f"after {', '.join(before)}" if before else "at the start")
        return Fit(list(assumptions), excess, self.fair_actions)


def _other_differences(
    on: ir.Program, off: ir.Program, windows: Collection[str], limits: Limits
) -> Iterator[str]:
    if _claims(on) != _claims(off):
        yield "a property, a terminal state or an action's fairness"
    witnesses = [each for each in off.spec.witnesses if each.name in windows]
    for state in set(initial_states(off.spec, limits)) - set(initial_states(on.spec, limits)):
        if not any(reference.evaluate(off.spec, each, state) for each in witnesses):
            yield "the initial states"


def _claims(program: ir.Program) -> object:
    parts = [*program.invariants, *program.terminals, *(p for ps in program.liveness for p in ps)]
    fairness = {each.label: each.fairness for each in program.spec.actions if each.fairness}
    return [(each.source.name, each.source.unfair, each.value) for each in parts], fairness
