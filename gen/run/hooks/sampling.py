"""Adds each generated test's runs under deployments to the collection, and runs them."""

import functools
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from gen.rig import contract
from gen.rig.contract import verdicts
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.errors import NotExercised, RigError
from gen.rig.journal import Violation
from gen.run import expectations
from gen.run.deployments import judging, orderings, probing, replay, sample, shrink, subjects
from gen.run.deployments.sample import Case, Sample
from gen.run.deployments.serving import Served
from gen.run.deployments.subjects import Subject
from gen.run.expectations import GeneratedTest, StaleTests
from gen.run.hooks import tally
from gen.run.hooks.running import CASE, VERDICT
from gen.run.hooks.selection import Selection
from gen.run.record import Record
from gen.run.verdicts import KnownFinding, Outcome, Verdict

_SHRUNK = 3  # distinct failures in one run
_LISTED = 5  # violations of one test


class Replay(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        """Its function is the same for all, so the ordering's file says more."""
        return self.path, 0, self.name


class Sampling:
    """A pytest plugin. `target` is the contract's, and `is_users` if the command line names it."""

    def __init__(
        self,
        selection: Selection,
        target: Target,
        is_users: bool,
        width: int,
        served: Served | None,
    ) -> None:
        self._selection, self._target, self._is_users = selection, target, is_users
        self._width, self._served = width, served
        self._shrunk: set[tuple[str, ...]] = set()
        self.unsupported: list[str] = []
        self._order: dict[str, int] = {}
        self._tests_in = functools.cache(self._read)
        self._cases_of = functools.cache(self._choose)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str
    ) -> Generator[None, Any, Any]:
        items = yield
        if not (self._width and items and isinstance(items, list)):
            return items
        if not (_has_the_rigs_cluster(items[0]) and expectations.is_generated(collector.path)):
            return items
        test = self._tests_in(collector.path.parent).get(f"{collector.path.name}::{name}")
        if not (test and orderings.is_bundled(test)):
            return items
        if self._served:  # The test itself has the model's settings, and not the user's.
            items = []
        for case, whole in self._cases_of(test.path.parent, test.connector).get(test.id, ()):
            items.append(self._item(collector, case, whole))
        return items

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """They go last, each subject's together."""
        places = {
            item: self._order.get(item.stash[CASE].id) for item in items if CASE in item.stash
        }
        items.sort(key=lambda item: places.get(item) or 0)

    def not_shown(self) -> list[str]:
        gaps = self._served.gaps if self._served else []
        return [f"the rig cannot honour {each}" for each in gaps] + self.unsupported

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._served:
            fixed = {name: each[0] for name, each in self._served.choices.items() if len(each) == 1}
            terminalreporter.write_line(f"kvspec: --kv-serve is run as {Deployment(**fixed)!r}")
            for note in self._served.notes:
                terminalreporter.write_line(f"kvspec: not honoured: {note}", yellow=True)

    def _read(self, folder: Path) -> dict[str, GeneratedTest]:
        found: dict[str, GeneratedTest] = {}
        for path in filter(expectations.is_generated, sorted(folder.glob("test_*.py"))):
            try:
                found |= {each.id: each for each in expectations.read(path).values()}
            except StaleTests:  # If the file is wanted, the selection says so.
                continue
        return found

    def _subjects(self, connector: str) -> list[Subject]:
        release = self._selection.release_for_deployments(connector)
        if not release:
            return []
        if connector != contract.NAME:
            return [subjects.of_spec(connector, release)]
        if self._is_users:
            choices = self._served.choices if self._served else None
            return [subjects.of_user(self._target, release, choices)]
        return [subjects.of_tutorial(self._target, release), *self._selection.configs.values()]

    def _choose(self, folder: Path, connector: str) -> dict[str, list[tuple[Case, Sample]]]:
        found: dict[str, list[tuple[Case, Sample]]] = {}
        for subject in filter(self._selection.wants, self._subjects(connector)):
            tried = probing.probed(subject) if subject.is_users else subject
            whole = sample.of(tried, [*self._tests_in(folder).values()], self._width)
            if tried.served and not whole.cases:
                why = tried.space.unsupported(tried.space.at((0,) * len(tried.space.sizes)))
                self.unsupported += [f"{tried.name} does not support it: {why}"] if why else []
            for case in whole.cases:
                self._order[case.id] = len(self._order) + 1
                found.setdefault(case.ordering.id, []).append((case, whole))
        return found

    def _item(self, collector: pytest.Collector, case: Case, whole: Sample) -> Replay:
        def test(vllm_is_loaded: Callable[[], Any]) -> None:
            __tracebackhide__ = True
            record = replay.run(case, vllm_is_loaded)
            verdict = item.stash[VERDICT] = judging.judge(case, record)
            item.user_properties.append(tally.note(whole, case, record, verdict))
            if case.subject.target is self._target:
                crashes = int(any(each.property == "NoCrash" for each in verdict.unexpected))
                counts = {"hits": record.hits, "loads": record.loads, "crashes": crashes}
                notes = [["count", *each] for each in counts.items()]
                notes += [["cause", f"{v.property}: {v.detail}"] for v in verdict.unexpected[:1]]
                item.user_properties += [(verdicts.NOTE, each) for each in notes]
            self._conclude(item, record, verdict, vllm_is_loaded)

        name = case.ordering.id.partition("::")[2]
        item = Replay.from_parent(collector, name=f"{name}[{case.label}]", callobj=test)
        item.stash[CASE] = case
        item.add_marker(pytest.mark.deployment(in_make_test=case.subject.runs_in_make_test))
        if case.subject.target not in (None, self._target):  # The contract's summary is of that.
            item.add_marker(pytest.mark.connector(case.subject.name))
        return item

    def _conclude(
        self, item: Replay, record: Record, verdict: Verdict, new_cluster: Callable[[], Any]
    ) -> None:
        __tracebackhide__ = True
        if verdict.outcome is Outcome.REPRODUCED:
            reason = f"it meets {', '.join(verdict.findings)}"
            item.add_marker(pytest.mark.xfail(reason=reason, raises=KnownFinding))
            raise KnownFinding(record.violations, record.steps)
        if verdict.outcome is Outcome.NOT_RUN:
            try:
                raise NotExercised(verdict.detail)
            except NotExercised as reason:  # The matrix tells such a skip by its context.
                pytest.skip(f"not exercised: {reason}")
        case = item.stash[CASE]
        if verdict.outcome is Outcome.ERROR:
            raise RigError(f"{verdict.detail}, under {case.deployment!r}")
        if not verdict.unexpected:
            return
        first, listed = verdict.unexpected[0], verdict.unexpected[:_LISTED]
        lines = [*map(str, listed), f"under {case.deployment!r}", ""]

        def alike(other: Case, its: Record) -> list[Violation]:
            found = judging.judge(other, its).unexpected
            return [
                v for v in found if (v.property, v.component) == (first.property, first.component)
            ]

        kind, shown = (
            (case.subject.name, first.property, first.component),
            case.with_steps(record.steps),
        )
        if kind not in self._shrunk and len(self._shrunk) < _SHRUNK:
            self._shrunk.add(kind)
            short = shrink.shrink(case, new_cluster, alike)
            if not short.ordering.is_paced and (
                again := alike(short, replay.run(short, new_cluster))
            ):
                lines, shown = [*lines, f"Cut down, {again[0]}"], short
            else:
                lines.append("It does not fail like this every time.")
        lines += ["As a test, in a file beside the generated ones:", "", *shrink.as_test(shown)]
        pytest.fail("\n".join(lines), pytrace=False)


def _has_the_rigs_cluster(item: object) -> bool:
    """A conftest.py may give one of its own, which a run under a deployment would not use."""
    if not isinstance(item, pytest.Function):
        return False
    definitions = item._fixtureinfo.name2fixturedefs.get("cluster")
    return bool(definitions and definitions[-1].func.__module__ == "gen.rig.plugin")
