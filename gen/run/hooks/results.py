"""Writes each test's outcome to the file of --kv-results, as a line of JSON, for the matrix."""

import dataclasses
import json
from collections.abc import Generator
from pathlib import Path

import pytest

from gen.rig.errors import NotExercised, RigError
from gen.run.hooks.running import CASE, EXPECTED, VERDICT
from gen.run.hooks.selection import connector_of
from gen.run.verdicts import Outcome, Result

_KEY = "kvspec_result"


class Results:
    """A pytest plugin. A worker of pytest-xdist has no path: its reports carry the lines."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, to see what xfail made of the test.
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" or not report.passed:
            mark = item.get_closest_marker("finding") or item.get_closest_marker("rule")
            is_tour = item.get_closest_marker("tour") and CASE not in item.stash
            tour_of = connector_of(item) if is_tour else None
            error = call.excinfo.value if call.excinfo else None
            outcome, detail = outcome_of(item, report, error)
            result = Result(item.nodeid, mark.args[0] if mark else None, outcome, detail, tour_of)
            vars(report)[_KEY] = json.dumps(dataclasses.asdict(result))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if line := vars(report).get(_KEY):
            self._write(line)

    def pytest_sessionfinish(self) -> None:
        self._write("null")  # marks the end

    def _write(self, line: str) -> None:
        if self._path:
            with self._path.open("a") as results:
                print(line, file=results)


def outcome_of(
    item: pytest.Item, report: pytest.TestReport, error: BaseException | None
) -> tuple[Outcome, str | None]:
    if isinstance(error, pytest.skip.Exception):
        if isinstance(error.__context__, NotExercised):  # No connector has every phase.
            return Outcome.NOT_RUN, str(error)
        # Only the catalogue may excuse any other test.
        is_excused = EXPECTED in item.stash and item.stash[EXPECTED].not_applicable
        return Outcome.NOT_APPLICABLE if is_excused else Outcome.ERROR, str(error)
    if report.when == "call" and (verdict := item.stash.get(VERDICT, None)):
        return verdict.outcome, verdict.detail
    # What is left is a hand-written test, or a fixture.
    if not report.failed:
        return Outcome.PASSES, None
    is_rig = isinstance(error, RigError) or (
        report.when != "call" and not isinstance(error, AssertionError)
    )
    cause = f"{type(error).__name__}: {error}" if error else report.longreprtext
    return Outcome.ERROR if is_rig else Outcome.DISAGREES, cause.partition("\n")[0]
