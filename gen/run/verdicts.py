"""Judges the record of a test against what one release expects of it."""

import enum
import json
import math
from dataclasses import dataclass, field
from pathlib import Path

from gen.rig.journal import PropertyViolation, Violation
from gen.rig.lockstep import Mismatch
from gen.run.expectations import Expectation
from gen.run.neighbours import search
from gen.run.record import Record


class KnownFinding(PropertyViolation):
    """The code broke what the model said that it would, where and when it said."""


class Status(enum.IntEnum):
    """Of a whole run, and its exit status."""

    SHOWN_RIGHT = 0
    SHOWN_WRONG = 1
    NOT_SHOWN = 3

    @property
    def verdict(self) -> str:
        return self.name.lower().replace("_", " ")


class Outcome(enum.StrEnum):
    """A finding's outcome is that of its test which comes first here."""

    ERROR = "error"
    DISAGREES = "disagrees"
    REPRODUCED = "reproduced"
    PASSES = "passes"
    NOT_APPLICABLE = "not applicable"
    NOT_RUN = "not run"

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.ERROR, Outcome.DISAGREES)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str | None = None
    findings: list[str] = field(default_factory=list)  # that were reproduced
    unexpected: list[Violation] = field(default_factory=list)  # that no finding explains
    mismatch: Mismatch | None = None  # the first, in a tour
    looks_fixed: bool = False  # nothing shows the finding that was expected


@dataclass(frozen=True)
class Result:
    """What a pytest run reports of one test, hand-written ones included."""

    test: str
    finding: str | None
    outcome: Outcome
    detail: str | None = None
    tour_of: str | None = None  # the connector, if it is a tour


def read_results(path: Path) -> tuple[list[Result], bool]:
    """Those that --kv-results wrote, and whether pytest came to its end."""
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    results = [Result(**row | {"outcome": Outcome(row["outcome"])}) for row in rows if row]
    return results, rows[-1:] == [None]


def judge(record: Record, expected: Expectation) -> Verdict:
    """Steps that this release's model cannot take count for nothing."""
    if not expected.reach:
        return Verdict(Outcome.NOT_APPLICABLE, expected.not_applicable)
    reach = math.inf if record.cut_at else expected.reach
    broken = [each for each in record.violations if (each.step or math.inf) <= reach]
    if broken and not expected.finding and all(map(expected.allows, broken)):
        # A finding that every tour meets must not hide another violation of its property.
        broken += [v for v in record.further if (v.step or math.inf) <= reach]
    unexpected = [each for each in broken if not expected.allows(each)]
    numbers = range(1, min(len(expected.steps), len(record.views)) + 1)
    mismatch = next(filter(None, (record.mismatch_at(n, expected.steps) for n in numbers)), None)
    listed = "; ".join(map(str, broken))

    # After a mismatch a later step may well make no sense, so an error there is only a symptom.
    if mismatch:
        headline = str(mismatch.as_error(record.steps)).partition("\n")[0]
        return Verdict(Outcome.DISAGREES, listed or headline, [], unexpected, mismatch)
    if not record.is_complete and len(record.steps) <= reach:
        return Verdict(Outcome.ERROR, record.error or record.missed, [], unexpected)
    if expected.finding and not broken:
        return Verdict(Outcome.DISAGREES, "it passed, and was expected to fail", looks_fixed=True)
    where = {each.property: (each.component, each.step) for each in broken}
    if unexpected or not expected.must_break.items() <= where.items():
        return Verdict(Outcome.DISAGREES, listed, [], unexpected)
    findings = sorted({expected.may_break[each.property, each.component] for each in broken})
    return Verdict(Outcome.REPRODUCED if findings else Outcome.PASSES, None, findings)


def judge_again(result: search.Result, expected: Expectation) -> Verdict:
    """The verdict on a finding whose test has passed, once its neighbours have been searched."""
    name, near = expected.finding, "its test passes, but in a neighbouring schedule"
    if found := result.found:
        return Verdict(Outcome.DISAGREES, f"{name} is still there: {near} {found.violations[0]}")
    if stray := result.stray:
        detail = f"{name} has given way to another bug: {near} {stray.violations[0]}"
        return Verdict(Outcome.DISAGREES, detail, unexpected=stray.violations)
    if not result.tried:
        return Verdict(Outcome.ERROR, f"the test of {name} passes, but no neighbour of it can run")
    detail = (
        f"{name} looks fixed: neither its test nor {result.tried} neighbouring schedules show it"
    )
    return Verdict(Outcome.DISAGREES, detail, looks_fixed=True)
