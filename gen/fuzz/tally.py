"""Counts what the runs have reached and shown, for the report and the exit status."""

import os
from collections import Counter
from dataclasses import dataclass, field

from tabulate import tabulate

from gen.fuzz.messages import Began, Ended
from gen.run.deployments.subjects import Subject
from gen.run.verdicts import Outcome, Status

_COLUMNS = {
    "passed": Outcome.PASSES,
    "known": Outcome.REPRODUCED,
    "not shown": Outcome.NOT_RUN,
    "failed": Outcome.DISAGREES,
    "errors": Outcome.ERROR,
}


@dataclass
class _Row:
    must_load: bool
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    seen: Counter[str] = field(default_factory=Counter)  # in how many runs
    steps: int = 0
    branches: int = 0
    cpu_seconds: float = 0

    @property
    def cells(self) -> list[float | None]:
        counts = self.outcomes.total(), self.steps, self.branches, self.cpu_seconds
        return [*counts, self.seen["a load"], *map(self.outcomes.get, _COLUMNS.values())]

    @property
    def gap(self) -> str | None:
        if not self.outcomes[Outcome.PASSES] + self.outcomes[Outcome.REPRODUCED]:
            return "had no run that was judged"
        return "loaded nothing" if self.must_load and not self.seen["a load"] else None


class Tally:
    def __init__(self, subjects: list[Subject]) -> None:
        self._rows = {each.name: _Row("saves" not in each.suits) for each in subjects}
        self._seeds: list[int] = []

    def add(self, run: Began, ended: Ended) -> None:
        row = self._rows[run.subject]
        row.outcomes[ended.outcome] += 1
        row.seen.update(ended.seen)
        row.steps += ended.steps
        row.branches += ended.new_branches
        row.cpu_seconds += ended.cpu_seconds
        self._seeds.append(run.seed)

    @property
    def status(self) -> Status:
        rows = self._rows.values()
        if any(each.outcomes[Outcome.DISAGREES] for each in rows):
            return Status.SHOWN_WRONG
        has_a_gap = any(each.outcomes[Outcome.ERROR] or each.gap for each in rows)
        return Status.NOT_SHOWN if has_a_gap else Status.SHOWN_RIGHT

    def report(self) -> None:
        """The CPU time in all is right only once the runs' process has ended."""
        seen = sum((each.seen for each in self._rows.values()), Counter[str]())
        print("Runs that reached each step, choice, window, event and known finding:")
        print(tabulate([(n, name) for name, n in sorted(seen.items())], tablefmt="plain"))
        rows = [(name, *row.cells) for name, row in self._rows.items()]
        headers = ["", "runs", "steps", "new branches", "CPU s", "loaded", *_COLUMNS]
        print(tabulate(rows, headers, tablefmt="plain", floatfmt=".1f"))
        for name, row in self._rows.items():
            if row.gap and not row.outcomes[Outcome.DISAGREES]:
                print(f"not shown: {name} {row.gap}")
        seeds = f"seeds {self._seeds[0]} to {self._seeds[-1]}: " if self._seeds else ""
        branches, cpu = sum(each.branches for each in self._rows.values()), sum(os.times()[:4])
        print(f"{seeds}{len(self._seeds)} runs, {branches} branches, {cpu:.0f} s of CPU time")
