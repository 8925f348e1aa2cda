"""Where a finding's test must break its property."""

from pathlib import Path

import pytest

from gen.rig.journal import Violation
from gen.run.expectations import GeneratedTest
from gen.run.record import Record
from gen.run.verdicts import Outcome, judge


@pytest.mark.parametrize(
    ("release", "broken", "outcome"),
    [
        ("new", {"NoCrash": 1}, Outcome.REPRODUCED),
        ("new", {"NoCrash": 3}, Outcome.DISAGREES),
        ("old", {"NoCrash": 3, "CleanAtRest": None}, Outcome.REPRODUCED),
        ("old", {"NoCrash": 1, "CleanAtRest": None}, Outcome.DISAGREES),
        ("old", {"NoCrash": 2, "CleanAtRest": None}, Outcome.DISAGREES),
        ("old", {"NoCrash": 3}, Outcome.DISAGREES),
    ],
)
def test_each_release_has_one_step_at_which_a_property_must_break(release, broken, outcome):
    test = GeneratedTest(
        Path("test_a.py"),
        "test_a",
        "a",
        releases=["old", "new"],
        unavoidable={},
        finding="a",
        breaks={"NoCrash": ["worker", 1]},
        shows_on={"old": ["NoCrash", "CleanAtRest"], "new": ["NoCrash"]},
        in_settle={"old": {"NoCrash": ["worker", 3], "CleanAtRest": ["worker", None]}},
    )
    violations = [Violation(prop, "worker", step, "") for prop, step in broken.items()]
    record = Record(steps=["one", "two", "settle"], violations=violations)
    assert judge(record, test.on(release)).outcome is outcome
