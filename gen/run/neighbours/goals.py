"""What a search looks for: a bug that seems fixed, or the same bug on another tree."""

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from gen.rig.journal import Violation
from gen.run import expectations, harm
from gen.run.expectations import Breach, GeneratedTest
from gen.run.neighbours.schedules import ENGINES, parse
from gen.run.record import Record

_HITS_ALL = ("kill", "preempt")  # steps that name no request, and yet decide each one's fate


@dataclass(frozen=True)
class Finding:
    name: str
    window: str | None
    breaches: list[Breach]
    is_present: bool  # on the release in question

    def explains(self, record: Record, violation: Violation) -> bool:
        is_listed = (violation.property, violation.component) in self.breaches
        return self.is_present and is_listed and self.window in (None, *record.windows)


def findings_beside(about: GeneratedTest, release: str) -> list[Finding]:
    """The findings of the test's connector, from the tests in its folder."""
    tests = [about, *expectations.read_folder(about.path.parent)]
    return findings_in(tests, about.connector, release)


def findings_in(tests: Sequence[GeneratedTest], connector: str, release: str) -> list[Finding]:
    windows: dict[str, str | None] = {}
    breaches: dict[str, set[Breach]] = {}
    present = set()
    for test in (each for each in tests if each.connector == connector):
        for name, prop, component, *_ in test.unavoidable.get(release, []):
            breaches.setdefault(name, set()).add((prop, component))
            present.add(name)
        if name := test.finding or "":
            windows[name] = windows.get(name) or _windows_in(test.path.read_bytes()).get(test.name)
            listed = [*test.may_break.items(), *((p, at[0]) for p, at in test.breaks.items())]
            breaches.setdefault(name, set()).update(listed, test.on(release).may_break)
            present |= {name} if release in test.shows_on else set()
    return [Finding(n, windows.get(n), sorted(b), n in present) for n, b in breaches.items()]


@functools.lru_cache(maxsize=16)
def _windows_in(source: bytes) -> dict[str, str]:
    """The window that each test asserts."""
    return {
        test.name: ast.literal_eval(call.args[0])
        for test in ast.parse(source).body
        if isinstance(test, ast.FunctionDef)
        for call in ast.walk(test)
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "cluster.assert_window"
    }


@dataclass(frozen=True)
class Recurrence:
    """A neighbour of a test that has stopped failing, which breaks what that test did."""

    start: Record  # the run that passes
    breaches: list[Breach]
    step: int | None  # at which they were broken, unless at rest
    finding: str | None
    findings: list[Finding]

    swaps_clients: ClassVar = True

    @property
    def faults(self) -> list[str]:
        return self.start.faults

    def guide(self, record: Record) -> tuple[int, int]:
        """How close this run is to the goal, and the index of the step that matters most."""
        return 0, min(self.step or len(record.steps), len(record.steps)) - 1

    def met_by(self, record: Record) -> list[Violation]:
        own = next((each.window for each in self.findings if each.name == self.finding), None)
        if own in self.start.windows:
            is_same_race = own in record.windows
        else:
            is_same_race = _aborts(record) == _aborts(self.start)
        if not is_same_race:
            return []
        entered = {*record.windows} - {*self.start.windows} - {own}
        if entered - {each.window for each in self.findings}:  # Nothing says what follows from it.
            return []
        others = [each for each in self.findings if each.window in entered]
        return [
            each
            for each in harm.beyond(record.all_violations, self.start.all_violations)
            if (each.property, each.component) in self.breaches
            and not any(other.explains(record, each) for other in others)
        ]

    def strays_in(self, record: Record) -> list[Violation]:
        """Past another finding's window anything may follow, so such a run says nothing."""
        others = [each for each in self.findings if each.is_present and each.name != self.finding]
        is_in_other = any(each.window in record.windows for each in others)
        is_in_new = {*record.windows} - {*self.start.windows}
        if is_in_other or is_in_new or _aborts(record) != _aborts(self.start):
            return []
        return [
            each
            for each in harm.beyond(record.violations, self.start.all_violations)
            if (each.property, each.component) not in self.breaches
            and not any(other.explains(record, each) for other in others)
        ]


def _aborts(record: Record) -> dict[str, object]:
    """For each abort, the engine that it reaches, and whether the request has finished there."""
    found: dict[str, object] = {}
    for view, text in zip(record.views, record.steps[1:], strict=False):
        if (step := parse(text)).method.startswith("abort"):
            keys = (f"{engine}.{name}" for engine in reversed(ENGINES) for name in step.names)
            found[text] = next(
                ((key, view[key] == "finished") for key in keys if key in view), None
            )
    return found


@dataclass(frozen=True)
class Mirror:
    """A neighbour that takes this tree the way that another tree went, to the same harm.

    The harm alone would not do: a known bug is often a step or two away. So the requests that
    are hurt must also be in the same state whenever a client or a fault reaches them, have the
    same events, and pass through the windows of the same findings.
    """

    start: Record  # the same test on this tree, or only its steps if it has not run there
    target: Record
    violations: list[Violation]  # the target's
    findings: list[Finding]

    swaps_clients: ClassVar = False

    @property
    def faults(self) -> list[str]:
        return self.target.faults

    def guide(self, record: Record) -> tuple[int, int]:
        ours, theirs = self._checkpoints(record), self._checkpoints(self.target)
        for count, ((at, state), (_, wanted)) in enumerate(zip(ours, theirs, strict=False)):
            if state != wanted:
                return 2 * count, at
        last = len(record.steps) - 1
        step = self.violations[0].step
        return 2 * len(ours), min(step - 1 if step else ours[-1][0] if ours else last, last)

    def met_by(self, record: Record) -> list[Violation]:
        is_same = record.steps == self.target.steps
        is_alike = is_same or self._history(record) == self._history(self.target)
        if not is_alike or harm.beyond(self._harm_in(self.target), record.all_violations):
            return []
        return self._harm_in(record)

    def strays_in(self, record: Record) -> list[Violation]:
        return []

    @functools.cached_property
    def _breaches(self) -> set[Breach]:
        return {(each.property, each.component) for each in self.violations}

    @functools.cached_property
    def _hurt(self) -> set[str]:
        """All requests, if the violations name none."""
        everyone = {name for text in self.target.steps[1:] for name in parse(text).names}
        return everyone & harm.requests_in(self._harm_in(self.target)) or everyone

    def _harm_in(self, record: Record) -> list[Violation]:
        return [v for v in record.all_violations if (v.property, v.component) in self._breaches]

    def _checkpoints(self, record: Record) -> list[tuple[int, object]]:
        """Each step from outside that reaches a hurt request, with those requests' statuses."""
        found: list[tuple[int, object]] = []
        for at, (view, text) in enumerate(zip(record.views, record.steps[1:], strict=False), 1):
            step = parse(text)
            names = self._hurt if step.method in _HITS_ALL else self._hurt & step.names
            if names and not step.is_progress:
                found.append((at, {k: v for k, v in view.items() if k.partition(".")[2] in names}))
        return found

    def _history(self, record: Record) -> object:
        windows = {each.window for each in self.findings if self._breaches & {*each.breaches}}
        signals = {text for each in record.signals for text in each if self._hurt & {*text.split()}}
        states = [state for _, state in self._checkpoints(record)]
        return states, signals, windows & {*record.windows}


Goal = Recurrence | Mirror
