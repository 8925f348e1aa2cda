"""Compares the real system with what the model expects, after each step of a tour."""

import functools
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gen.rig.errors import RigError
from gen.rig.journal import Journal

FORMAT = 1
SUFFIX = ".lockstep.json"

View = Mapping[str, object]


class Disagreement(AssertionError):
    """The model and the code disagree. Either of them may be wrong."""


class EndOfTour(BaseException):
    """This release's model goes no further, so the rest of the test is not to run."""


class Visible(Protocol):
    journal: Journal

    def view(self) -> View: ...


@dataclass(frozen=True)
class Expected:
    step: str
    changes: View | None  # None in the middle of an action, where the model has no state
    signals: list[str] | None  # None for the initial action


@dataclass(frozen=True)
class Itinerary:
    """One tour on one release."""

    steps: list[Expected]
    is_whole: bool


def itineraries(test_file: Path, test: str) -> dict[str, Itinerary]:
    """By release. One that is missing has nothing to gain from this tour."""
    path = test_file.with_suffix(SUFFIX)
    try:
        document = _read(path, path.stat().st_mtime_ns)
        if document["format_version"] != FORMAT:
            raise ValueError(f"it is not of format {FORMAT}")
        tour = document["tours"][test]
        return {
            release: Itinerary([Expected(*row) for row in way["steps"][:n]], n == tour["length"])
            for way in tour["ways"]
            for release, n in way["releases"].items()
        }
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise RigError(f"{path} has nothing for {test} ({error}): run `python -m gen`") from None


@functools.lru_cache(maxsize=1)
def _read(path: Path, _version: int) -> Any:
    return json.loads(path.read_text("utf-8"))


class Lockstep:
    """Goes in `journal.after_step`."""

    def __init__(self, cluster: Visible, itinerary: Itinerary) -> None:
        self._cluster, self._itinerary = cluster, itinerary
        self._view: dict[str, object] = {}
        self._taken = 0

    @property
    def is_done(self) -> bool:
        return self._taken == len(self._itinerary.steps)

    def __call__(self) -> None:
        __tracebackhide__ = True
        if self.is_done:
            return
        journal, expected = self._cluster.journal, self._itinerary.steps[self._taken]
        if journal.steps[-1].partition("(")[0].split(".")[-1] != expected.step.split(".")[-1]:
            raise RigError(
                f"expected {expected.step}, not {journal.steps[-1]}: run `python -m gen`"
            )
        if expected.changes is not None:
            self._view |= expected.changes
            if found := disagreement(self._cluster, self._view, expected.signals):
                for observe in journal.after_step[journal.after_step.index(self) + 1 :]:
                    observe()
                journal.raise_violations()  # A broken property says more than its symptom.
                raise found
        self._taken += 1
        if self.is_done and not self._itinerary.is_whole:
            raise EndOfTour


def disagreement(
    cluster: Visible, view: View, signals: Collection[str] | None
) -> Disagreement | None:
    """Takes the journal's signals. With no `signals` to compare them with, it drops them."""
    model, code = ({k: v for k, v in each.items() if v} for each in (view, cluster.view()))
    rows = [
        (key, *(json.dumps(each[key]) if key in each else "-" for each in (model, code)))
        for key in sorted(model.keys() | code.keys())
        if model.get(key) != code.get(key)
    ]
    heard = cluster.journal.take_signals()
    for text in [] if signals is None else sorted(heard.symmetric_difference(signals)):
        rows.append((text, "-", "happens") if text in heard else (text, "happens", "-"))
    if not rows:
        return None
    steps, table = cluster.journal.steps, [("", "model", "code"), *rows]
    first, second = (max(len(row[column]) for row in table) for column in range(2))
    about = ", ".join(row[0] for row in rows)
    lines = [f"the model and the code disagree at step {len(steps)}, {steps[-1]}, on: {about}"]
    lines += [f"  {key:<{first}}  {ours:<{second}}  {theirs}" for key, ours, theirs in table]
    lines += ["Steps so far:", *(f"{n:>4}. {step}" for n, step in enumerate(steps, 1))]
    return Disagreement("\n".join(lines))
