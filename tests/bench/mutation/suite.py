"""A pytest plugin that takes over once the tests are collected, and runs them on each mutant."""

import functools
import gc
import hashlib
import importlib
import json
import signal
import sys
import time
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from gen.rig import environment, loading
from gen.rig.adapters import transport_module
from gen.run.hooks import sampling
from gen.run.hooks.conclusion import CONCLUSION
from gen.run.hooks.running import CASE, VERDICT
from gen.run.hooks.selection import connector_of
from gen.run.releases import table
from model.lang.errors import UsageError
from tests.bench.mutation import forks, ordering, probes, results, verdicts
from tests.bench.mutation.mutants import Mutant
from tests.bench.mutation.ordering import Probed

ROOT = Path(__file__).parents[3]
RELEASE = table().newest
# What vLLM imports only as it builds its first engine, which every fork would pay for.
_LAZY = ("vllm.model_executor.layers.quantization.online.base",)
# A test hangs if it takes this much longer than it did with no mutant. The rig gives up sooner.
GRACE_SECONDS, SLOWDOWN = 15, 5
# A failure that gives no verdict, such as a missed window, must not hide one that does.
MAX_APART = 10


@dataclass(eq=False)  # pytest hashes its plugins.
class Suite:
    mutants: list[Mutant]
    everything: list[Mutant]
    specs: tuple[str, ...]  # whose tests run
    path: Path  # of the results
    jobs: int
    seconds: float  # of CPU, after which a mutant gets no further test
    only: dict[str, set[str]] | None = None  # the tests that each mutant may have, as FILE::NAME
    error: Exception | None = None
    _items: dict[str, pytest.Item] = field(default_factory=dict)
    _errors: list[BaseException] = field(default_factory=list)

    def run(self, arguments: list[str]) -> None:
        environment.prepare()
        sampling._SHRUNK = 0  # Only whether a test fails matters.
        options = [f"--kv-release={RELEASE}", "--capture=no"]
        options.append("--kv-neighbours=0")  # A search would read as a hang.
        quiet = ["-qq", "--tb=no", "--no-summary", "-p", "no:cacheprovider"]
        status = pytest.main([*options, *quiet, *arguments], [self])
        if self.error:
            raise self.error
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status != pytest.ExitCode.OK:
            raise UsageError(f"pytest cannot run {' '.join(arguments)}: {status!r}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        # The tests run in forks, so it would find that none did.
        session.config.pluginmanager.unregister(session.config.stash[CONCLUSION])
        self._items = {each.nodeid: each for each in session.items if self._wants(each)}
        try:
            if session.testsfailed or not self._items:
                raise UsageError("pytest found no tests, or could not collect them all")
            self._mutate()
        except Exception as error:
            self.error = error
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        if call.excinfo:
            self._errors.append(call.excinfo.value)
        return (yield)

    def _wants(self, item: pytest.Item) -> bool:
        names = item.stash[CASE].subject.aliases if CASE in item.stash else [connector_of(item)]
        return not (item.get_closest_marker("skip") or {*names}.isdisjoint(self.specs))

    def _mutate(self) -> None:
        # Imports only. No cluster, and so no thread or socket, may exist at a fork.
        rigs = map(transport_module, self.specs)
        for module in (*rigs, *_LAZY, *(mutant.module for mutant in self.everything)):
            importlib.import_module(module)
        loading.prepare_for_forks()
        gc.freeze()  # Else each fork copies the whole heap as it collects.
        digest = self._digest()
        baseline = self._baseline(digest)
        earlier = (
            r for path in self.path.parent.glob("*.jsonl") for r in results.read(path).values()
        )
        catches = Counter(result.test for result in earlier if result.kind in verdicts.CAUGHT)
        jobs = (
            (
                (each, time.monotonic()),
                functools.partial(self._try, each, self._allowed(each, baseline), catches),
            )
            for each in self.mutants
        )
        for number, fork in enumerate(forks.run(jobs, self.jobs), 1):
            mutant, start = fork.key
            test, kind, detail = _outcome(fork)
            if kind in verdicts.CAUGHT:
                catches[test] += 1
            reached_by = sum(
                mutant.id in each.reached for each in self._allowed(mutant, baseline).values()
            )
            ran, seconds = len(dict(fork.messages)), round(time.monotonic() - start, 1)
            results.append(
                self.path,
                results.Result(mutant.id, kind, detail, test, reached_by, ran, seconds, digest),
            )
            print(f"{number}/{len(self.mutants)} {mutant.id}: {kind}, {seconds} s", file=sys.stderr)

    def _allowed(self, mutant: Mutant, baseline: dict[str, Probed]) -> dict[str, Probed]:
        if self.only is None:
            return baseline
        own = self.only[mutant.id]
        return {test: each for test, each in baseline.items() if test.split("/", 2)[2] in own}

    def _digest(self) -> str:
        files = {p for each in ("rig", "run", "fuzz") for p in (ROOT / "gen" / each).rglob("*.py")}
        for test in {item.path for item in self._items.values()}:
            files.update(test.parent.glob(f"{test.stem}.*"))  # With what lockstep expects.
        digest = hashlib.sha256(repr([*self._items, *(m.id for m in self.everything)]).encode())
        for path in sorted(files):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:12]

    def _baseline(self, digest: str) -> dict[str, Probed]:
        """It has a line for each test, so that it can be resumed."""
        path = self.path.with_name(f"baseline-{digest}.txt")
        path.touch()

        def saved() -> dict[str, Probed]:
            lines = map(json.loads, path.read_text("utf-8").splitlines())
            return {test: Probed(seconds, frozenset(ids)) for test, seconds, ids in lines}

        if tests := sorted(self._items.keys() - saved(), key=list(self._items).index):
            print(f"running {len(tests)} tests with no mutant", file=sys.stderr)
            shares = (tests[start :: self.jobs] for start in range(self.jobs))
            jobs = ((None, functools.partial(self._probe, share, path)) for share in shares)
            for fork in forks.run(jobs, self.jobs):
                for test, detail in fork.messages:
                    print(f"left out, as it fails as is: {test}: {detail}", file=sys.stderr)
                if status := fork.process.exitcode:
                    raise RuntimeError(f"the run with no mutant exited with {status}")
        return {test: each for test, each in saved().items() if test in self._items}

    # The rest runs in a fork.

    def _probe(self, tests: list[str], path: Path) -> Iterator[Any]:
        reached = probes.install(self.everything)
        for test in tests:
            reached.clear()
            start = time.process_time()
            failure = self._run(test)
            line = test, time.process_time() - start, [] if failure else sorted(reached)
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")
            if failure:
                yield test, failure[1]

    def _try(
        self, mutant: Mutant, baseline: dict[str, Probed], catches: Counter[str]
    ) -> Iterator[Any]:
        mutant.install()
        apart = 0
        for test in ordering.of(mutant.id, baseline, catches):
            if time.process_time() > self.seconds:
                return
            yield test, None
            # CPU time, so that a loaded machine catches nothing. The clock only ends a deadlock.
            seconds = GRACE_SECONDS + SLOWDOWN * baseline[test].seconds
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.alarm(round(3 * seconds))
            if failure := self._run(test):
                yield test, failure
                apart += failure[0] in verdicts.APART  # After lockstep, a property may yet break.
                if failure[0] in verdicts.BY_PROPERTY or apart == MAX_APART:
                    return

    def _run(self, test: str) -> tuple[str, str] | None:
        item = self._items[test]
        self._errors.clear()
        item.stash[VERDICT] = None
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return verdicts.of_test(item, self._errors)


def _outcome(fork: forks.Fork) -> tuple[str | None, str, str]:
    test, failure = fork.messages[-1] if fork.messages else (None, None)
    status = fork.process.exitcode
    if failure and failure[0] in verdicts.BY_PROPERTY:
        return test, *failure
    if status == 0:
        failures = ((test, *failure) for test, failure in fork.messages if failure)
        survived = None, verdicts.SURVIVED, ""
        return min(failures, key=lambda each: each[1] != verdicts.LOCKSTEP, default=survived)
    if status == -signal.SIGPROF:
        return test, "crash", "it hangs"
    if status in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS):
        return test, "crash", f"the process dies of {signal.Signals(-status).name}"
    return test, "rig error", f"the fork exited with {status}"
