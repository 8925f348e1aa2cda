"""Sets pytest's exit status, and opens its summary with the verdict."""

import enum
from collections.abc import Callable, Generator, Iterable

import pytest

from gen.run.hooks.results import outcome_of
from gen.run.hooks.running import NOTE, VERDICT
from gen.run.hooks.selection import Selection, connector_of
from gen.run.verdicts import Outcome, Status

CONCLUSION = pytest.StashKey["Conclusion"]()
INTERNAL_ERROR = 70  # pytest's own status for it is 3
_RAN_TO_ITS_END = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Ending(enum.StrEnum):
    """How a test ended. The value is what the summary says of such tests."""

    WRONG = "failed"
    STOPPED = "could not be run to the end"
    UNMODELLED = "left the model of a release that only stands in for this version"
    LOOKS_FIXED = "did not show a known finding, which looks fixed"
    PASSED = "passed"
    KNOWN = "showed a known finding"
    SKIPPED = "skipped"


_NOT_SHOWN = (Ending.STOPPED, Ending.UNMODELLED, Ending.LOOKS_FIXED)


class Conclusion:
    """A pytest plugin. Each test's ending travels in its reports, so it works across processes."""

    def __init__(self, selection: Selection) -> None:
        # Each says what was asked for and not shown, once the tests have run.
        self.gaps: list[Callable[[], Iterable[str]]] = [selection.not_shown]
        self.status: Status | None = None  # None if the run was interrupted, or only collects
        self._selection = selection
        self._endings: dict[str, Ending] = {}
        self._reasons: list[str] = []
        self._notes: dict[str, None] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, to see what xfail made of the test.
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and "vllm_is_loaded" in getattr(item, "fixturenames", ()):
            ending = self._of_failure(item, report, call.excinfo.value if call.excinfo else None)
            report.user_properties.append(("kvspec_ending", ending.name))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._notes |= {str(text): None for key, text in report.user_properties if key == NOTE}
        if str(report.when) == "???":  # from pytest-xdist, for a worker that died in this test
            ending = Ending.STOPPED
        elif report.failed:
            ending = Ending[str(dict(report.user_properties).get("kvspec_ending", "WRONG"))]
        elif report.skipped:
            ending = Ending.KNOWN if hasattr(report, "wasxfail") else Ending.SKIPPED
        elif report.when == "call":
            ending = Ending.PASSED
        else:
            return
        earlier = self._endings.get(report.nodeid, ending)
        self._endings[report.nodeid] = min(ending, earlier, key=list(Ending).index)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:  # The run goes on only with --continue-on-collection-errors.
            self._endings[report.nodeid] = Ending.STOPPED

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = session.config.option
        only_lists = option.collectonly or option.setuponly or option.showfixtures
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and session.shouldfail:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # -x, under pytest-xdist
        if session.exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            session.exitstatus = INTERNAL_ERROR
        elif session.exitstatus in _RAN_TO_ITS_END and not only_lists:
            endings = set(self._endings.values())
            self._reasons = [reason for gaps in self.gaps for reason in gaps()]
            if endings <= {Ending.SKIPPED}:
                self._reasons.append("no test ran")
            if Ending.WRONG in endings:
                self.status = Status.SHOWN_WRONG
            elif self._reasons or self._count(*_NOT_SHOWN):
                self.status = Status.NOT_SHOWN
            else:
                self.status = Status.SHOWN_RIGHT
            session.exitstatus = self.status.value

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.status is None:
            return
        counts = [
            f"{count} test{'s' * (count > 1)} {each}"
            for each in Ending
            if (count := self._count(each))
        ]
        colour = {Status.SHOWN_RIGHT: "green", Status.SHOWN_WRONG: "red"}.get(self.status, "yellow")
        line = f"kvspec: {self.status.verdict}: {'; '.join([*self._reasons, *counts])}"
        terminalreporter.write_line(line, bold=True, **{colour: True})
        for note in self._notes:
            terminalreporter.write_line(f"kvspec: {note}")

    def _count(self, *endings: Ending) -> int:
        return sum(each in endings for each in self._endings.values())

    def _of_failure(
        self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None
    ) -> Ending:
        if outcome_of(item, report, error)[0] is Outcome.ERROR:
            return Ending.STOPPED
        verdict = item.stash.get(VERDICT, None) if report.when == "call" else None
        if not verdict or verdict.outcome is not Outcome.DISAGREES or verdict.unexpected:
            return Ending.WRONG
        if verdict.looks_fixed:
            return Ending.LOOKS_FIXED
        return Ending.UNMODELLED if connector_of(item) in self._selection.guessed else Ending.WRONG
