"""Where a finding's test must break its property."""

from pathlib import Path

import pytest

from gen.rig.journal import Violation
from gen.run.expectations import GeneratedTest
from gen.run.record import Record
from gen.run.verdicts import Outcome, judge


@pytest.mark.parametrize(
    ("steps_are_of", "prop", "outcome"),
    [
        (None, "NoCrash", Outcome.DISAGREES),
        ("old", "NoCrash", Outcome.DISAGREES),
        ("new", "NoCrash", Outcome.REPRODUCED),
        ("new", "RightKV", Outcome.DISAGREES),
    ],
)
def test_another_step_will_do_only_where_the_step_varies(steps_are_of, prop, outcome):
    test = GeneratedTest(
        Path("test_a.py"),
        "test_a",
        "a",
        releases=["old", "new"],
        unavoidable={},
        finding="a",
        breaks={"NoCrash": ["worker", 1]},
        may_break={"RightKV": "worker"},
        shows_on={"old": ["NoCrash", "RightKV"]},
        steps_are_of=steps_are_of,
    )
    record = Record(steps=["one", "two"], violations=[Violation(prop, "worker", 2, "")])
    assert judge(record, test.on("old")).outcome is outcome
