"""Prints a break as soon as the head has one. The report may yet find it on the base too."""

import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm

from gen.review.observations import Run
from gen.rig.journal import Violation
from gen.run import harm
from gen.run.record import Record


class EarlyBreaks:
    def __init__(self) -> None:
        # For some tests, which of a record's violations no known finding explains.
        self.unexplained: dict[str, Callable[[Record], Sequence[Violation]]] = {}
        self._printed: set[tuple[str, str]] = set()  # property, component

    def compare(self, base: Run, test: str, record: Record) -> None:
        before = base.records.get(test)
        if not (before and before.is_complete and {*record.gaps} <= {*before.gaps}):
            return
        new = harm.beyond(record.all_violations, before.all_violations)
        if test in self.unexplained:
            new = [each for each in new if each in self.unexplained[test](record)]
        for each in (e for e in new if (e.property, e.component) not in self._printed):
            self._printed.add((each.property, each.component))
            tqdm.write(" ".join(f"head: seems broken in {test}: {each}".split()), sys.stderr)
