"""Runs in a child process, with the tree as `vllm`: imports it once, and forks for each request."""

import argparse
import contextlib
import functools
import gc
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path

from gen.review import cases, origins, probes
from gen.review.kept import Kept
from gen.review.observations import CaseSearch, Message, Request, Run, selected
from gen.review.repeats import Repeats
from gen.review.worker import Imports, Seen, Worker, gaps, note_gap
from gen.rig import loading
from gen.rig.contract.watchdog import Hang, Watchdog
from gen.rig.errors import RigError
from gen.run import expectations
from gen.run.deployments import subjects
from gen.run.deployments.subjects import Subject
from gen.run.neighbours.search import Result, Search
from gen.run.recorder import explain
from model.run import pool

_IMPORT_SECONDS = 180  # at least, however short a test's limit is
_Work = Callable[[object], Seen]
_Answer = Callable[[Request], Message]
_generated = functools.cache(expectations.read_folder)


class _Server:
    def __init__(
        self,
        options: argparse.Namespace,
        imports: Imports,
        kept: Kept,
        send: Callable[[Message], None],
    ) -> None:
        self._options, self._imports, self._kept, self._send = options, imports, kept, send
        self._at_import = sorted(probes.take())
        self._repeats = Repeats()

    def answer(self, request: Request) -> Message:
        if request.searches:
            return Message(searched=self._search(request.searches))
        run = self._sample(request) if "@" in request.name else self._run(request)
        run.facts.at_import = self._at_import
        return Message(run=run)

    def _run(self, request: Request) -> Run:
        name, tests = request.name, selected(_generated(self._options.tests), request.only)
        worker = self._worker(request)
        tests = [each for each in tests if each.connector == name]
        files = {path: runpy.run_path(str(path)) for path in {test.path for test in tests}}
        work = {t.id: functools.partial(worker.run, files[t.path][t.name]) for t in tests}
        return self._gathered(request, worker, work)

    def _sample(self, request: Request) -> Run:
        if not (subject := _subject(key := request.name)):
            return Run(connector=key, imported=[], failure="its factory has no such connector")
        if subject.target and (missing := subject.what_is_missing()):
            return Run(connector=key, imported=[], failure=missing, lacks=missing.partition(" ")[2])
        worker = self._worker(request, subject)
        tests = cases.tests_of(subject, _generated(self._options.tests), request.only)
        work = {test.id: functools.partial(worker.replay, test) for test in tests}
        return self._gathered(request, worker, work)

    def _worker(self, request: Request, subject: Subject | None = None) -> Worker:
        kept = self._kept if request.repeats else None
        return Worker(request.name, self._imports, self._options.timeout, subject, kept)

    def _gathered(self, request: Request, worker: Worker, work: Mapping[str, _Work]) -> Run:
        """`work` is by the test's id."""
        wanted = work.keys() - request.left_out
        ids = [each for each in dict.fromkeys([*request.first, *work]) if each in wanted]
        tests = [functools.partial(self._repeats.run, work[each]) for each in ids]
        runs = [worker.start, *(tests if request.repeats else map(work.__getitem__, ids))]

        def report(number: int, result: Seen) -> None:
            if number:
                records = {ids[number - 1]: result.record} if result.record.violations else {}
                self._send(Message(left=len(ids) - number, records=records))

        tasks = [pool.Task(each, worker.killed) for each in runs]
        results = pool.run_tasks(tasks, self._options.jobs, report)
        imported = {name for each in results for name in each.modules}
        loaded = {name for each in results for name, has in each.modules.items() if has}
        run = Run(
            connector=request.name, imported=sorted(imported), unloaded=sorted(imported - loaded)
        )
        start, by_test = results[0], dict(zip(ids, results[1:], strict=True))
        run.gaps = start.record.gaps
        if start.record.error:
            run.failure, run.raised_in = start.record.error, [*start.raised_in]
            return run
        run.records = {test: each.record for test, each in by_test.items()}
        run.facts.at_start = sorted({*start.facts}.union(*(each.at_start for each in results)))
        run.facts.add_tests({test: each.facts.keys() for test, each in by_test.items()})
        if request.repeats:
            run.facts.once = sorted(self._repeats.once(by_test.values()))
        return run

    def _search(self, searches: Sequence[Search]) -> list[list[list[Result]]]:
        keys = [e.subject if isinstance(e, CaseSearch) else e.connector for e in searches]
        results: dict[int, list[list[Result]]] = {}

        def report(number: int, _: object) -> None:
            self._send(Message(left=len(searches) - len(results) - number - 1))

        for key in dict.fromkeys(keys):  # A process runs only one connector.
            own = {n: each for n, each in enumerate(searches) if keys[n] == key}
            subject = _subject(key) if "@" in key else None
            worker = Worker(key, self._imports, self._options.timeout, subject)
            tests = cases.tests_of(subject, _generated(self._options.tests), "") if subject else []
            by_id, tasks = {test.id: test for test in tests}, []
            for each in own.values():
                work = functools.partial(worker.search, each)
                if isinstance(each, CaseSearch):
                    work = functools.partial(worker.search_near, by_id[each.test], each)
                tasks.append(pool.Task(work, functools.partial(_unsearched, each)))
            results |= zip(own, pool.run_tasks(tasks, self._options.jobs, report), strict=True)
        return [results[number] for number in range(len(searches))]


def _subject(key: str) -> Subject | None:
    return _subjects(key.rpartition("@")[2]).get(key)


@functools.cache
def _subjects(release: str) -> dict[str, Subject]:
    return {cases.key(each): each for each in subjects.built_in(release)}


def _unsearched(search: Search, _: str) -> list[list[Result]]:
    return [[] for _ in search.bugs]


def _imported(options: argparse.Namespace, send: Callable[[Message], None]) -> _Answer:
    """Import the tree, and return what answers a request."""
    probes.install("vllm", note_gap)
    kept = Kept("vllm", "gen.rig.vllm")  # The rig keeps some of vLLM's objects.
    probes.watch_caches(kept)
    # Packages import twice as fast from bytecode. None goes into the tree, which `probes` loads.
    sys.dont_write_bytecode = False
    sys.meta_path.insert(0, imports := Imports(Path(os.environ["PYTHONPATH"], "vllm")))
    sys.addaudithook(imports.audit)
    gc.disable()  # Importing makes no garbage, and looking for some takes seconds.
    watchdog = Watchdog(max(options.timeout, _IMPORT_SECONDS))
    try:
        with watchdog.watching(may_exit=True), watchdog.timing("the import"):
            loading.import_vllm()
            loading.prepare_for_forks()
    except (Exception, SystemExit, RigError, Hang) as error:
        traceback.print_exc()
        why, raised_in, names = explain(error), origins.raised_in(error), [*imports.take()]
        failed = Run(
            connector="", imported=names, failure=why, raised_in=raised_in, gaps=sorted(gaps)
        )
        return lambda request: (
            Message(run=failed.model_copy(update={"connector": request.name}))
            if raised_in and not request.searches
            else Message(failure=why)
        )
    probes.watch_imports(kept)
    gc.freeze()
    gc.enable()
    return _Server(options, imports, kept, send).answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"tests": Path, "jobs": int, "timeout": int, "pipe": int}.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    options = parser.parse_args()
    pipe = Connection(options.pipe)

    def send(message: Message) -> None:
        pipe.send_bytes(message.model_dump_json().encode())

    answer = _imported(options, send)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            send(answer(Request.model_validate_json(pipe.recv_bytes())))
    os._exit(0)  # An exit would wait for the tree's threads.


if __name__ == "__main__":
    main()
