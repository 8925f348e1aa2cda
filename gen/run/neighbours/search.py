"""Tries the schedules near one, nearest first, until a run meets a goal."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gen.rig.journal import Violation
from gen.run.neighbours import schedules
from gen.run.neighbours.goals import Goal, Recurrence
from gen.run.record import Record

SCHEDULES = 100  # the most that one search tries
_BUGS = 2
_STEPS_A_MOVE = 6  # A change so many steps away from where it matters is as far as a second change.

RunTest = Callable[[Callable[[Any], None]], Record]  # runs a test's body on a new cluster


@dataclass(frozen=True)
class Neighbour:
    record: Record
    violations: list[Violation]  # those that were looked for


@dataclass
class Result:
    tried: int = 0  # schedules that ran to their end with no further fault
    found: Neighbour | None = None
    stray: Neighbour | None = None  # the first that broke something else, which no finding explains


@dataclass(frozen=True)
class Search:
    """The goals of each bug are taken in turn, until one shows that the head has it."""

    connector: str
    bugs: list[list[Goal]]
    most: int | None = None  # schedules for each goal, if not SCHEDULES

    def run(self, run_test: RunTest) -> list[list[Result]]:
        """Ends early too once a few bugs are shown, as more would not change the verdict."""
        results: list[list[Result]] = [[] for _ in self.bugs]
        shown = 0
        for goals, own in zip(self.bugs, results, strict=True):
            for goal in goals if shown < _BUGS else ():
                own.append(search(self.connector, goal, run_test, self.most or SCHEDULES))
                if bool(own[-1].found) == isinstance(goal, Recurrence):
                    shown += 1
                    break
        return results


def search(connector: str, goal: Goal, run_test: RunTest, most: int) -> Result:
    """A neighbour that gets closer to the goal has its own neighbours tried sooner."""
    result, serial = Result(), itertools.count()
    queue: list[tuple[float, int, int, schedules.Schedule]] = []
    queued, behaviours = {tuple(goal.start.steps)}, set[str]()

    def expand(record: Record, cost: int) -> None:
        if (behaviour := _behaviour(record)) in behaviours:
            return
        behaviours.add(behaviour)
        closeness, focus = goal.guide(record)
        steps = tuple(record.steps)
        for move in schedules.moves(connector, steps, swaps_clients=goal.swaps_clients):
            if move.schedule not in queued:
                queued.add(move.schedule)
                # Steps after the one that matters can hardly change it.
                away = focus - move.at if move.at <= focus else 2 * (move.at - focus)
                distance = cost + move.cost + away / _STEPS_A_MOVE - closeness
                # Any one move comes before most pairs of them.
                heapq.heappush(queue, (distance, next(serial), cost + move.cost + 1, move.schedule))

    if goal.start.views:
        expand(goal.start, 0)
    else:
        queue.append((0, 0, 0, tuple(goal.start.steps)))
    for _ in range(most):
        if not queue:
            break
        _, _, cost, schedule = heapq.heappop(queue)
        record = run_test(partial(schedules.take, schedule))
        if not (record.is_complete and {*record.faults} <= {*goal.faults}):
            continue
        result.tried += 1
        if violations := goal.met_by(record):
            result.found = Neighbour(record, violations)
            break
        if not result.stray and (violations := goal.strays_in(record)):
            result.stray = Neighbour(record, violations)
        expand(record, cost)
    return result


def _behaviour(record: Record) -> str:
    """What happened, without the steps in which nothing did."""
    events = zip(record.views, record.signals, strict=False)
    return repr([each for each, _ in itertools.groupby(events)])
