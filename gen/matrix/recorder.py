"""A pytest plugin that tells the matrix what became of each test, one line of JSON at a time."""

import dataclasses
import json
from collections.abc import Generator
from pathlib import Path

import pytest

from gen.matrix.outcomes import Outcome, Record
from gen.rig.contract.verdicts import NotExercised
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from gen.rig.plugin import KnownFinding


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kv-record", type=Path, metavar="FILE", help="set by gen.matrix")


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, to see what xfail made of the test.
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" or not report.passed:
        mark = item.get_closest_marker("finding")
        error = call.excinfo.value if call.excinfo else None
        connector = item.get_closest_marker("connector")
        tour_of = connector.args[0] if connector and item.path.match("test_tours_*.py") else None
        outcome, detail = _judge(report, error, is_finding=bool(mark), is_tour=bool(tour_of))
        record = Record(item.nodeid, mark.args[0] if mark else None, outcome, detail, tour_of)
        _write(item.config, dataclasses.asdict(record))
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    _write(session.config, None)  # marks the end


def _write(config: pytest.Config, row: object) -> None:
    with config.getoption("--kv-record").open("a") as records:
        print(json.dumps(row), file=records)


def _judge(
    report: pytest.TestReport, error: BaseException | None, *, is_finding: bool, is_tour: bool
) -> tuple[Outcome, str | None]:
    if isinstance(error, KnownFinding):
        return Outcome.REPRODUCED, None
    if isinstance(error, pytest.skip.Exception):
        if is_tour and isinstance(error.__context__, NotExercised):  # No connector has every phase.
            return Outcome.NOT_RUN, str(error)
        # Only the catalogue may excuse any other test.
        return Outcome.NOT_APPLICABLE if is_finding else Outcome.ERROR, str(error)
    if not report.failed:
        return Outcome.PASSES, None
    if error is None:
        return Outcome.DISAGREES, "it passed, and was expected to fail"
    if isinstance(error, PropertyViolation):
        return Outcome.DISAGREES, "; ".join(map(str, error.violations))
    if is_tour and isinstance(error, AssertionError):  # lockstep's Disagreement
        return Outcome.DISAGREES, str(error).partition("\n")[0]
    # A generated test asserts nothing of its own, so any other exception in one is the rig's.
    is_rig = is_finding or is_tour or isinstance(error, RigError) or report.when != "call"
    headline = f"{type(error).__name__}: {error}".splitlines()[0]
    return Outcome.ERROR if is_rig else Outcome.DISAGREES, headline
