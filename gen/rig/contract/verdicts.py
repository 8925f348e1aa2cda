"""Turns what a test saw into verdicts on rules, and sums them up. Needs no vLLM."""

import enum
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from tabulate import tabulate

from gen.rig.contract import NAME, rules
from gen.rig.journal import PropertyViolation
from gen.run.verdicts import KnownFinding

_PROPERTY = "kvspec_rule"


class NotExercised(BaseException):
    """The test cannot get to what it is about on this connector."""


class Verdict(enum.StrEnum):
    """Of a rule's tests, the one that comes first here speaks for the rule."""

    FAILED = "failed"
    PASSED = "passed"
    NOT_EXERCISED = "not exercised"


class RuleBroken(AssertionError):
    pass


def is_ours(item: pytest.Item) -> bool:
    mark = item.get_closest_marker("connector")
    return bool(mark and mark.args[0] == NAME)


class Verdicts:
    """A pytest plugin. The verdicts travel in the reports, so it works across processes."""

    def __init__(self, connector: str) -> None:
        self._connector = connector
        self._verdicts: dict[str | None, list[tuple[Verdict, str]]] = {}  # None is no rule

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        cluster: Any = pyfuncitem.funcargs.get("cluster")
        if not (cluster and is_ours(pyfuncitem)):
            return (yield)
        mark = pyfuncitem.get_closest_marker("rule")
        own: str | None = mark.args[0] if mark else None

        def note(rule: str | None, verdict: Verdict, why: str = "") -> None:
            pyfuncitem.user_properties.append((_PROPERTY, [rule, verdict.value, why]))

        try:
            yield
            if own and not rules.is_exercised(own, cluster.requests, cluster.transfers.are_held):
                raise NotExercised(f"it needs {rules.RULES[own].needs}")
            if not own and cluster.missed:
                raise NotExercised(cluster.missed[0])
        except NotExercised as reason:
            note(own, Verdict.NOT_EXERCISED, str(reason))
            pytest.skip(f"not exercised: {reason}")
        except KnownFinding:  # of the user's own spec
            raise
        except PropertyViolation as error:
            broken = [each.property for each in error.violations]
            suspects = rules.suspects(cluster.requests, broken)
            blamed = own if own in suspects else suspects[0] if len(suspects) == 1 else None
            note(blamed, Verdict.FAILED, f"{', '.join(broken)}, in {pyfuncitem.name}")
            if own and blamed != own:
                note(own, Verdict.NOT_EXERCISED, "its test failed for another reason")
            if not suspects:
                raise
            head = f"rule {blamed}" if blamed else f"one of the rules {', '.join(suspects)}"
            raise RuleBroken(f"{head} is broken\n{error}") from None
        except BaseException as error:
            cluster.journal.violations.clear()  # Else the teardown would fail as well.
            note(None, Verdict.FAILED)
            note(own, Verdict.NOT_EXERCISED, f"its test failed: {error}".splitlines()[0])
            raise
        note(own, Verdict.PASSED)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        noted: list[Any] = [value for key, value in report.user_properties if key == _PROPERTY]
        for rule, verdict, why in noted if report.when == "call" else ():
            self._verdicts.setdefault(rule, []).append((Verdict(verdict), why))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._verdicts:
            terminalreporter.section(f"the contract, on {self._connector}")
            for line in self._lines():
                terminalreporter.write_line(line)

    def _lines(self) -> Iterator[str]:
        verdicts, rows = [], []
        for rule in rules.RULES:
            noted = self._verdicts.get(rule, [(Verdict.NOT_EXERCISED, "its test did not run")])
            verdict, why = min(noted, key=lambda each: list(Verdict).index(each[0]))
            verdicts.append(verdict)
            rows.append((rule, f"{verdict}: {why}" if why else verdict.value))
        yield tabulate(rows, tablefmt="plain", disable_numparse=True)
        yield "rules: " + ", ".join(f"{verdicts.count(each)} {each}" for each in Verdict)
        if unexplained := sum(each is Verdict.FAILED for each, _ in self._verdicts.get(None, ())):
            yield f"tests that failed, and that no one rule explains: {unexplained}"
