"""Runs one connector's tests in a fork of gen.review.observer.

A test runs to its end whatever any model expects, so that two trees take the very same steps.
"""

import functools
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from gen.review import origins, probes
from gen.review.cases import SampledTest
from gen.review.hangs import Hangs
from gen.review.kept import Kept
from gen.review.observations import CaseSearch
from gen.rig import loading
from gen.rig.contract.watchdog import Hang
from gen.rig.factory import source
from gen.rig.monitors.crashes import rigs_gap
from gen.run.deployments import judging, replay, reproductions
from gen.run.deployments.subjects import Subject
from gen.run.neighbours.search import Result, Search
from gen.run.record import Record
from gen.run.recorder import Recorder, explain
from gen.run.verdicts import Outcome

_CONFIRMED = 3  # So many failures under deployments in one process must come a second time.
Function = Callable[[Any], None]
_Modules = dict[str, bool]  # those that were new to the process, and whether each has loaded
gaps: set[str] = set()  # of the rig, in errors that the tree's code has handled


def note_gap(error: BaseException) -> None:
    if gap := rigs_gap(error):
        gaps.add(gap)


class Seen(NamedTuple):
    record: Record
    modules: _Modules
    facts: Mapping[int, int]  # as `probes.take` gives them
    raised_in: Sequence[str] = ()
    at_start: Set[int] = frozenset()  # if the connector started in this fork for it
    changes_kept: bool = False  # as `Kept.has_changed` says after it
    once: Set[int] = frozenset()  # as in `Facts`
    misses: Set[int] = frozenset()  # the facts that its repeat did not have
    by_chance: Set[int] = frozenset()  # those that only its repeat had


class Imports:
    """Notes what is read of a tree. Unlike `sys.modules`, it also sees the imports that fail."""

    def __init__(self, package: Path) -> None:
        self._names: set[str] = set()
        self._folders = [f"{each}/" for each in (package, package.resolve())]

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.partition(".")[0] == "vllm":
            self._names.add(name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """An audit hook, for the data files."""
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.normpath(Path(os.fsdecode(arguments[0])).absolute())
            for folder in self._folders if not path.endswith(".py") else ():
                if path.startswith(folder):
                    self._names.add(f"vllm/{path.removeprefix(folder)}")

    def take(self) -> _Modules:
        names, self._names = self._names, set()
        names.update(f"vllm/{path}#{text}" for path, text in source.asked)
        return {name: name in sys.modules for name in names}


class Worker:
    """One connector's tests. Each fork has a copy."""

    def __init__(
        self,
        connector: str,
        imports: Imports,
        timeout: int,
        subject: Subject | None = None,
        kept: Kept | None = None,
    ) -> None:
        self._connector, self._imports, self._subject = connector, imports, subject
        self._kept = kept
        self._confirmed: set[str] = set()  # tests
        self._hangs = Hangs("a test", timeout)
        self._new_cluster: Callable[[], Any] | None = None
        self._failure: str | None = None
        self._raised_in: list[str] = []

    @property
    def _gave_up(self) -> str | None:
        """Why no more tests are run: each would wait to fail alike."""
        return self._failure or self._hangs.first

    def killed(self, how: str) -> Seen:
        return Seen(Record(error=self._hangs.first or f"the process died: {how}"), {}, {})

    def start(self, _: object) -> Seen:
        has_started = self._guarded(self._load)
        record = Record(gaps=sorted(gaps), error=None if has_started else self._gave_up)
        return self._result(record)

    def run(self, function: Function, _: object) -> Seen:
        return self._after_start(functools.partial(self._run_test, function))

    def replay(self, test: SampledTest, _: object) -> Seen:
        return self._after_start(lambda: self._guarded(functools.partial(self._replay, test)))

    def _after_start(self, work: Callable[[], Record | None]) -> Seen:
        at_start = set[int]()
        if not self._new_cluster:
            self._guarded(self._load)
            at_start = set(probes.take())
        result = self._result(work() or Record(error=self._gave_up))
        changes_kept = bool(self._kept and self._kept.has_changed())
        return result._replace(at_start=at_start, changes_kept=changes_kept)

    def _replay(self, test: SampledTest) -> Record:
        """A connector's threads run freely, so a failure that does not come again shows nothing."""
        case, new_cluster = test.case, self._load()
        gaps.clear()
        if test.reproduces:
            record, verdict = reproductions.run(test.reproduces, case, new_cluster)
        else:
            verdict = judging.judge(case, record := replay.run(case, new_cluster))
        if verdict.unexpected and len(self._confirmed - {test.id}) < _CONFIRMED:
            runs = (replay.run(case, new_cluster) for _ in range(reproductions.TRIES))
            if any(judging.judge(case, each).outcome is Outcome.DISAGREES for each in runs):
                self._confirmed.add(test.id)
            else:
                record = Record(error=f"only one of its runs failed: {verdict.unexpected[0]}")
        record.gaps = sorted(gaps)
        return record

    def _result(self, record: Record) -> Seen:
        return Seen(record, self._imports.take(), probes.take(), self._raised_in)

    def search(self, search: Search, _: object) -> list[list[Result]]:
        return search.run(self._run_test)

    def search_near(self, test: SampledTest, search: CaseSearch, _: object) -> list[list[Result]]:
        case = test.case.with_steps(())

        def run(function: Function) -> Record:
            record = replay.run(case, self._load(), lambda cluster, _: function(cluster))
            if search.finding:
                own = reproductions.shown(search.finding, case, record)
                record.violations, record.further = own[:1], own[1:]
            return record

        return search.run(
            lambda each: self._guarded(functools.partial(run, each)) or Record(error=self._gave_up)
        )

    def _run_test(self, function: Function) -> Record:
        record = self._guarded(functools.partial(self._record, function))
        return record or Record(error=self._gave_up)

    def _record(self, function: Function) -> Record:
        new_cluster, recorder = self._load(), None
        gaps.clear()
        try:
            with new_cluster() as cluster:
                recorder = Recorder(cluster)
                with recorder.running():
                    function(cluster)
        except Exception as error:  # The cluster would not close. The next one may.
            if not recorder:
                raise
            recorder.record.error = recorder.record.error or explain(error)
        if isinstance(recorder.raised, Hang):
            raise recorder.raised
        recorder.record.gaps = sorted(gaps)
        return recorder.record

    def _guarded(self, work: Callable[[], Any]) -> Any:
        if self._gave_up:
            return None
        try:
            with self._hangs.watching():
                return work()
        except BaseException as error:
            self._failure, self._raised_in = explain(error), origins.raised_in(error)
        return None

    def _load(self) -> Callable[[], Any]:
        if not self._new_cluster:
            self._new_cluster = (
                self._subject.load() if self._subject else loading.load(self._connector)
            )
            if self._kept:
                self._kept.begin()
            gc.freeze()
        return self._new_cluster
