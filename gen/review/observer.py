"""Runs in a child process, with the tree as `vllm`: imports it once, then forks for the tests.

A test runs to its end whatever any model expects, so that two trees take the very same steps.
"""

import argparse
import functools
import gc
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gen.review import cases, origins, probes, progress
from gen.review.cases import SampledTest
from gen.review.hangs import Hangs
from gen.review.observations import Answer, CaseSearch, Run, Searches, selected
from gen.rig import loading
from gen.rig.contract.watchdog import Hang, Watchdog
from gen.rig.errors import RigError
from gen.rig.monitors.crashes import rigs_gap
from gen.run import expectations
from gen.run.deployments import judging, replay, reproductions, subjects
from gen.run.deployments.subjects import Subject
from gen.run.expectations import GeneratedTest
from gen.run.neighbours.search import Result, Search
from gen.run.record import Record
from gen.run.recorder import Recorder, explain
from gen.run.verdicts import Outcome
from model.run import pool

_IMPORT_SECONDS = 180  # at least, however short a test's limit is
_REPEATED = 3  # of the failures under deployments in one process, to see that they are no chance
Function = Callable[[Any], None]
_Modules = dict[str, bool]  # those that were new to the process, and whether each has loaded
_generated = functools.cache(expectations.read_folder)
_gaps: set[str] = set()  # of the rig, in errors that the tree's code has handled


class _Result(NamedTuple):
    record: Record
    modules: _Modules
    facts: set[int]
    raised_in: Sequence[str] = ()


class _Imports:
    """A finder that finds nothing. Unlike `sys.modules`, it also sees the imports that fail."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.partition(".")[0] == "vllm":
            self._names.add(name)

    def take(self) -> _Modules:
        names, self._names = self._names, set()
        return {name: name in sys.modules for name in names}


class _Worker:
    """One connector's tests. Each fork has a copy."""

    def __init__(
        self, connector: str, imports: _Imports, timeout: int, subject: Subject | None = None
    ) -> None:
        self._connector, self._imports, self._subject = connector, imports, subject
        self._repeated = 0
        self._hangs = Hangs("a test", timeout)
        self._new_cluster: Callable[[], Any] | None = None
        self._failure: str | None = None
        self._raised_in: list[str] = []

    @property
    def _gave_up(self) -> str | None:
        """Why no more tests are run: each would wait to fail alike."""
        return self._failure or self._hangs.first

    def killed(self, how: str) -> _Result:
        return _Result(Record(error=self._hangs.first or f"the process died: {how}"), {}, set())

    def start(self, _: object) -> _Result:
        has_started = self._guarded(self._load)
        record = Record(gaps=sorted(_gaps), error=None if has_started else self._gave_up)
        return self._result(record)

    def run(self, function: Function, _: object) -> _Result:
        return self._result(self._run_test(function))

    def replay(self, test: SampledTest, _: object) -> _Result:
        record = self._guarded(functools.partial(self._replay, test))
        return self._result(record or Record(error=self._gave_up))

    def _replay(self, test: SampledTest) -> Record:
        """A connector's threads run freely, so a failure that does not come again shows nothing."""
        case, new_cluster = test.case, self._load()
        _gaps.clear()
        if test.reproduces:
            record, verdict = reproductions.run(test.reproduces, case, new_cluster)
        else:
            verdict = judging.judge(case, record := replay.run(case, new_cluster))
        if verdict.unexpected and self._repeated < _REPEATED:
            runs = (replay.run(case, new_cluster) for _ in range(reproductions.TRIES))
            if any(judging.judge(case, each).outcome is Outcome.DISAGREES for each in runs):
                self._repeated += 1
            else:
                record = Record(error=f"only one of its runs failed: {verdict.unexpected[0]}")
        record.gaps = sorted(_gaps)
        return record

    def _result(self, record: Record) -> _Result:
        return _Result(record, self._imports.take(), probes.take(), self._raised_in)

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
        _gaps.clear()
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
        recorder.record.gaps = sorted(_gaps)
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
            gc.freeze()
        return self._new_cluster


def _run(
    connector: str, tests: Sequence[GeneratedTest], imports: _Imports, jobs: int, timeout: int
) -> Run:
    worker = _Worker(connector, imports, timeout)
    files = {path: runpy.run_path(str(path)) for path in {test.path for test in tests}}
    work = {t.id: functools.partial(worker.run, files[t.path][t.name]) for t in tests}
    return _gathered(connector, worker, work, jobs)


def _subject(key: str) -> Subject | None:
    known = {cases.key(each): each for each in subjects.built_in(key.rpartition("@")[2])}
    return known.get(key)


def _sample(key: str, imports: _Imports, options: argparse.Namespace) -> Run:
    if not (subject := _subject(key)):
        return Run(connector=key, imported=[], failure="its factory has no such connector")
    if subject.target and (missing := subject.what_is_missing()):
        return Run(connector=key, imported=[], failure=missing, lacks=missing.partition(" ")[2])
    worker = _Worker(key, imports, options.timeout, subject)
    tests = cases.tests_of(subject, _generated(options.tests), options.only)
    work = {test.id: functools.partial(worker.replay, test) for test in tests}
    return _gathered(key, worker, work, options.jobs)


def _gathered(
    connector: str, worker: _Worker, work: Mapping[str, Callable[[object], _Result]], jobs: int
) -> Run:
    """`work` is by the test's id."""
    tasks = [pool.Task(each, worker.killed) for each in (worker.start, *work.values())]
    results = pool.run_tasks(tasks, jobs, progress.bar(connector, "tests"))
    imported = {name for each in results for name in each.modules}
    loaded = {name for each in results for name, is_loaded in each.modules.items() if is_loaded}
    run = Run(connector=connector, imported=sorted(imported), unloaded=sorted(imported - loaded))
    start, by_test = results[0], dict(zip(work, results[1:], strict=True))
    run.gaps = start.record.gaps
    if start.record.error:
        run.failure, run.raised_in = start.record.error, [*start.raised_in]
    else:
        run.records = {test: each.record for test, each in by_test.items()}
        run.facts.at_start = sorted(start.facts)
        run.facts.add_tests({test: each.facts for test, each in by_test.items()})
    return run


def _searched(imports: _Imports, options: argparse.Namespace) -> Answer:
    searches = Searches.validate_json(options.searches.read_bytes())
    keys = [each.subject if isinstance(each, CaseSearch) else each.connector for each in searches]
    results: dict[int, list[list[Result]]] = {}
    for key in dict.fromkeys(keys):  # A process runs only one connector.
        own = {n: each for n, each in enumerate(searches) if keys[n] == key}
        subject = _subject(key) if "@" in key else None
        worker = _Worker(key, imports, options.timeout, subject)
        tests = cases.tests_of(subject, _generated(options.tests), "") if subject else []
        by_id, tasks = {test.id: test for test in tests}, []
        for each in own.values():
            work = functools.partial(worker.search, each)
            if isinstance(each, CaseSearch):
                work = functools.partial(worker.search_near, by_id[each.test], each)
            tasks.append(pool.Task(work, functools.partial(_unsearched, each)))
        found = pool.run_tasks(tasks, options.jobs, progress.bar(key, "searches"))
        results |= zip(own, found, strict=True)
    return Answer(searched=[results[number] for number in range(len(searches))])


def _unsearched(search: Search, _: str) -> list[list[Result]]:
    return [[] for _ in search.bugs]


def _note_gap(error: BaseException) -> None:
    if gap := rigs_gap(error):
        _gaps.add(gap)


def _answer(options: argparse.Namespace) -> Answer:
    probes.install("vllm", _note_gap)
    sys.meta_path.insert(0, imports := _Imports())
    gc.disable()  # Importing makes no garbage, and looking for some takes seconds.
    watchdog = Watchdog(max(options.timeout, _IMPORT_SECONDS))
    try:
        with watchdog.watching(may_exit=True), watchdog.timing("the import"):
            loading.import_vllm()
    except (Exception, SystemExit, RigError, Hang) as error:
        traceback.print_exc()
        if options.searches or not (raised_in := origins.raised_in(error)):
            return Answer(failure=explain(error))
        failed = functools.partial(Run, imported=[*imports.take()], failure=explain(error))
        names, gaps = options.connectors, sorted(_gaps)
        return Answer(runs=[failed(connector=n, raised_in=raised_in, gaps=gaps) for n in names])
    gc.freeze()
    gc.enable()
    if options.searches:
        return _searched(imports, options)
    at_import = sorted(probes.take())
    if options.deployments:
        runs = [_sample(key, imports, options) for key in options.connectors]
    else:
        tests = selected(_generated(options.tests), options.only)
        groups = {name: [t for t in tests if t.connector == name] for name in options.connectors}
        runs = [_run(*group, imports, options.jobs, options.timeout) for group in groups.items()]
    for run in runs:
        run.facts.at_import = at_import
    return Answer(runs=runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("connectors", nargs="+")
    kinds = {"tests": Path, "out": Path, "only": str, "jobs": int, "timeout": int}
    for name, kind in kinds.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--searches", type=Path, help="run these in place of the tests")
    parser.add_argument("--deployments", action="store_true", help="the names are of subjects")
    options = parser.parse_args()
    options.out.write_text(_answer(options).model_dump_json(), "utf-8")
    os._exit(0)  # An exit would wait for the tree's threads.


if __name__ == "__main__":
    main()
