"""Sums up the contract's tests, from the notes in their reports. Needs no vLLM."""

import gc
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from tabulate import tabulate

from gen.rig.contract import rules
from gen.rig.contract.target import Target
from gen.rig.contract.verdicts import NOTE, Verdict
from gen.run.hooks.conclusion import CONCLUSION
from gen.run.verdicts import Status

_MOST_COMPLAINTS = 5


class Summary:
    """A pytest plugin."""

    def __init__(self, target: Target, required: list[str], must_load: bool) -> None:
        self._target, self._required, self._must_load = target, required, must_load
        self._verdicts: dict[str, list[tuple[Verdict, str]]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        # The text of each, and its tests. Those that differ only in ids and numbers are one.
        self._causes: dict[str, tuple[str, set[str]]] = {}
        self._complaints: dict[str, tuple[str, set[str]]] = {}
        self._doubts: set[str] = set()
        self._failed: set[str] = set()
        self._explained: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield
        if self._must_load:
            gc.collect()  # A finalizer of the connector that hangs must do so before the verdict.
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = report.nodeid
        notes: list[Any] = [value for key, value in report.user_properties if key == NOTE]
        if notes and report.failed:
            self._failed.add(test)
        for note in notes:
            match note:
                case ["rule", rule, verdict, why]:
                    self._verdicts[rule].append((Verdict(verdict), why))
                    self._explained |= {test} if verdict == Verdict.FAILED else set()
                case ["count", name, count]:
                    self._counts[name] += count
                case ["cause", text]:
                    self._causes.setdefault(_alike(text), (text, set()))[1].add(test)
                case ["complaint", place, text]:
                    self._complaints.setdefault(_alike(place), (text, set()))[1].add(test)
                case ["doubt", text]:
                    self._doubts |= set() if report.failed else {text}

    def not_shown(self) -> Iterator[str]:
        if self._must_load and not self._counts["loads"]:
            yield "no KV was loaded"
        yield from sorted(self._doubts)
        yield from dict.fromkeys(self._target.watchdog.hangs)
        unmet = [each for each in self._required if self._verdict(each)[0] is Verdict.NOT_EXERCISED]
        if unmet:
            yield f"required and not exercised: {', '.join(unmet)}"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._counts or self._causes:
            terminalreporter.section(f"the contract, on {self._target.name}")
            for line in self._lines(terminalreporter.config.stash[CONCLUSION].status):
                terminalreporter.write_line(line)

    def _lines(self, status: Status | None) -> Iterator[str]:
        counts = self._counts
        reasons = [f"{_tests(self._failed)} failed"] * bool(self._failed) + [*self.not_shown()]
        if status is Status.SHOWN_WRONG and not self._failed:
            reasons.insert(0, "by other tests than the contract's")
        verdict = "interrupted" if status is None else status.verdict
        yield f"{verdict}: {'; '.join(reasons)}".removesuffix(": ")
        yield f"hits: {counts['hits']}, of which {counts['loads']} were seen to bring their KV"
        yield f"stores: {counts['stores']} came back, of {counts['asked for']} that were asked for"
        yield f"crashes: {counts['crashes']}"
        yield from _by_frequency(self._causes)
        if status is not Status.SHOWN_RIGHT:
            yield from _by_frequency(self._complaints)[:_MOST_COMPLAINTS]
        rows = [(rule, *self._verdict(rule)) for rule in rules.RULES]
        table = [(rule, f"{verdict}: {why}".removesuffix(": ")) for rule, verdict, why in rows]
        yield tabulate(table, tablefmt="plain", disable_numparse=True)
        tally = Counter(verdict for _, verdict, _ in rows)
        shown = [f"{tally[each]} {each}" for each in Verdict if each is not Verdict.NOT_JUDGED]
        unexplained = self._failed - self._explained
        yield "rules: " + ", ".join(shown[not tally[Verdict.FAILED] and bool(unexplained) :])
        if unexplained:
            yield f"tests that failed, and that no one rule explains: {len(unexplained)}"

    def _verdict(self, rule: str) -> tuple[Verdict, str]:
        noted = self._verdicts.get(rule) or [(Verdict.NOT_EXERCISED, "its test did not run")]
        verdict, why = min(noted, key=lambda each: list(Verdict).index(each[0]))
        return Verdict.NOT_EXERCISED if verdict is Verdict.NOT_JUDGED else verdict, why


def _alike(text: str) -> str:
    """Line numbers stay, since they tell one place from another."""
    return re.sub(r"(<[^<>]*>(-\w+)?(, )?)+|(?<![:\d])\d+|\b[0-9a-f]{8,}\b", "", text)


def _tests(tests: set[str]) -> str:
    return f"{len(tests)} test{'s' * (len(tests) != 1)}"


def _by_frequency(found: dict[str, tuple[str, set[str]]]) -> list[str]:
    ordered = sorted(found.values(), key=lambda each: -len(each[1]))
    return [f"in {_tests(tests)}: {text}" for text, tests in ordered]
