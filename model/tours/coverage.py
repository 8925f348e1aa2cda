"""How much of a spec its tours cover."""

import os
from dataclasses import dataclass

from model.tours.goals import Arm, Goal, Kind
from model.tours.saved import Tour


@dataclass(frozen=True)
class ScenarioTours:
    """The tours of one scenario, and the goals that they cover."""

    tours: list[Tour]
    signatures: list[str]  # what each tour does and shows
    reachable: frozenset[Goal]
    covered: frozenset[Goal]
    open_arms: frozenset[Arm]


@dataclass(frozen=True)
class Coverage:
    """What the tours of one spec cover. It is a row of `--json`."""

    spec: str
    tours: int
    steps: int
    covered: dict[str, int]  # by kind of goal
    reachable: dict[str, int]
    missed: list[str]  # goals that lie only beyond a broken property
    unreached: list[str]  # arms that no scenario takes


def measure(spec: str, scenarios: list[ScenarioTours]) -> Coverage:
    def counted(number: int, goals: frozenset[Goal]) -> set[tuple[int, Goal]]:
        """An event counts once for each scenario, and any other goal once for the spec."""
        return {(number if goal.kind is Kind.EVENT else 0, goal) for goal in goals}

    def by_kind(goals: set[tuple[int, Goal]]) -> dict[str, int]:
        return {kind.name.lower(): sum(goal.kind is kind for _, goal in goals) for kind in Kind}

    covered = {goal for n, each in enumerate(scenarios) for goal in counted(n, each.covered)}
    reachable = {goal for n, each in enumerate(scenarios) for goal in counted(n, each.reachable)}
    arms = {arm for each in scenarios for arm in each.open_arms}
    tours = [tour for each in scenarios for tour in each.tours]
    return Coverage(
        spec,
        len(tours),
        sum(len(tour.steps) - 1 for tour in tours),
        by_kind(covered),
        by_kind(reachable),
        sorted({str(goal) for _, goal in reachable - covered}),
        [
            f"{os.path.relpath(arm.file)}:{arm.line} {str(arm.is_true).lower()}"
            for arm in sorted(arms - {goal.arm for _, goal in reachable})
        ],
    )
