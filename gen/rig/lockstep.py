"""Compares what can be seen of the real system with what a model, or another run, expects."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from tabulate import tabulate

from gen.rig.journal import Journal

View = Mapping[str, object]


class Disagreement(AssertionError):
    """The model and the code disagree. Either of them may be wrong."""


class Visible(Protocol):
    journal: Journal

    def view(self) -> View: ...


def observe(cluster: Visible) -> dict[str, object]:
    """The view, and who owns each block of the engines in it."""
    owners: View = getattr(cluster, "owners", dict)()  # A user's own cluster may lack it.
    return {key: value for key, value in {**cluster.view(), **owners}.items() if value}


@dataclass(frozen=True)
class Row:
    key: str  # of the view, or a signal
    model: str  # or the base's value, if that is what the code is compared with
    code: str


@dataclass(frozen=True)
class Mismatch:
    """A step after which the code does not look as expected."""

    step: int
    rows: tuple[Row, ...]
    against: Literal["model", "base"] = "model"

    def as_error(self, steps: Sequence[str]) -> Disagreement:
        where, about = f"{self.step}, {steps[self.step - 1]}", ", ".join(r.key for r in self.rows)
        cells = [("", "model", "code"), *((row.key, row.model, row.code) for row in self.rows)]
        table = tabulate(cells, tablefmt="plain", disable_numparse=True).splitlines()
        lines = [f"the model and the code disagree at step {where}, on: {about}"]
        lines += [*(f"  {line}" for line in table), "Steps so far:"]
        lines += [f"{number:>4}. {step}" for number, step in enumerate(steps, 1)]
        return Disagreement("\n".join(lines))


def differences(
    view: View, signals: Collection[str] | None, seen: View, heard: Collection[str]
) -> tuple[Row, ...]:
    """A false entry counts as absent. If `signals` is None, they are not compared.

    Nor are the owners of an engine's blocks, if the model does not say who they are.
    """
    if view == seen and (signals is None or {*heard} == {*signals}):
        return ()
    seen = {key: value for key, value in seen.items() if key in view or not key.endswith(".owners")}
    model, code = ({key: value for key, value in each.items() if value} for each in (view, seen))
    rows = [
        Row(key, *(json.dumps(each[key]) if key in each else "-" for each in (model, code)))
        for key in sorted(model.keys() | code.keys())
        if model.get(key) != code.get(key)
    ]
    for text in [] if signals is None else sorted({*heard} ^ {*signals}):
        rows.append(Row(text, "-", "happens") if text in heard else Row(text, "happens", "-"))
    return tuple(rows)


def disagreement(
    cluster: Visible, view: View, signals: Collection[str] | None
) -> Disagreement | None:
    """Compares a running cluster with a model's view, and takes the journal's signals."""
    rows = differences(view, signals, observe(cluster), cluster.journal.take_signals())
    steps = cluster.journal.steps
    return Mismatch(len(steps), rows).as_error(steps) if rows else None
