"""Holds what a tree did against what one release's model expects."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gen.review.observations import Observation, Test
from gen.rig import lockstep
from gen.rig.errors import RigError
from model.lang.errors import UsageError


@dataclass(frozen=True)
class Row:
    key: str  # of the view, or a signal
    model: str  # or the base's value, if that is what the code is held against
    code: str


@dataclass(frozen=True)
class Parting:
    """The first step of a tour after which the code does not look as the model says."""

    step: int
    rows: tuple[Row, ...]
    against: Literal["model", "base"] = "model"


def between(base: Observation, head: Observation) -> Parting | None:
    """Where the head first differs from the base, in the steps that both have taken."""
    steps = zip(base.views, head.views, base.signals, head.signals)  # noqa: B905
    for number, (before, after, said, heard) in enumerate(steps, 1):
        if rows := _view_rows(before, after) + _signal_rows(said, heard):
            return Parting(number, tuple(rows), "base")
    return None


def _view_rows(view: Mapping[str, object], code: Mapping[str, object]) -> list[Row]:
    return [
        Row(key, *(json.dumps(each[key]) if key in each else "-" for each in (view, code)))
        for key in sorted(view.keys() | code.keys())
        if view.get(key) != code.get(key)
    ]


def _signal_rows(expected: Collection[str], heard: Collection[str]) -> list[Row]:
    return [
        Row(text, *(("-", "happens") if text in heard else ("happens", "-")))
        for text in sorted({*heard} ^ {*expected})
    ]


class Expectations:
    def __init__(self, tests: Path) -> None:
        self._tests = tests
        self._itineraries: dict[str, dict[str, lockstep.Itinerary]] = {}

    def reach(self, test: Test, release: str) -> float:
        """How many of the test's steps mean something on this release."""
        if release not in test.releases or release in test.not_applicable:
            return 0
        if not test.has_lockstep:
            return math.inf
        itinerary = self._itinerary(test, release)
        return math.inf if itinerary.is_whole else len(itinerary.steps)

    def parting(self, seen: Observation, release: str) -> Parting | None:
        if not seen.test.has_lockstep:
            return None
        view: dict[str, object] = {}
        heard: set[str] = set()
        steps = zip(self._itinerary(seen.test, release).steps, seen.views, seen.signals)  # noqa: B905
        for number, (expected, code, signals) in enumerate(steps, 1):
            heard.update(signals)
            if expected.changes is None:
                continue
            view = {key: value for key, value in {**view, **expected.changes}.items() if value}
            rows = _view_rows(view, code)
            if expected.signals is not None:
                rows += _signal_rows(expected.signals, heard)
            if rows:
                return Parting(number, tuple(rows))
            heard = set()
        return None

    def _itinerary(self, test: Test, release: str) -> lockstep.Itinerary:
        if test.id not in self._itineraries:
            try:
                found = lockstep.itineraries(self._tests / test.file, test.name)
            except RigError as error:
                raise UsageError(str(error)) from None
            self._itineraries[test.id] = found
        return self._itineraries[test.id].get(release, lockstep.Itinerary([], is_whole=False))
