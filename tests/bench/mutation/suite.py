"""A pytest plugin that takes over once the tests are collected, and runs them on each mutant."""

import functools
import gc
import hashlib
import importlib
import importlib.metadata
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

from gen.rig import environment
from gen.rig.adapters import transport_module
from gen.run.hooks import sampling
from gen.run.hooks.conclusion import CONCLUSION
from gen.run.hooks.running import CASE, VERDICT
from gen.run.hooks.selection import connector_of
from gen.run.releases import table
from model.lang.errors import UsageError
from tests.bench.mutation import forks, mutants, results, verdicts
from tests.bench.mutation.mutants import Mutant

ROOT = Path(__file__).parents[3]
RELEASE = table().newest
# What vLLM imports only as it builds its first engine, which every fork would pay for.
_LAZY = ("vllm.model_executor.layers.quantization.online.base",)
# A test hangs if it takes this much longer than it did with no mutant. The rig gives up sooner.
GRACE_SECONDS, SLOWDOWN = 25, 5
# A failure that gives no verdict, such as a missed window, must not hide one that does.
MAX_APART = 10


@dataclass(eq=False)  # pytest hashes its plugins.
class Suite:
    mutants: list[Mutant]
    everything: list[Mutant]
    specs: tuple[str, ...]  # whose tests run
    path: Path  # of the results
    jobs: int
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
        packages = importlib.metadata.packages_distributions()  # The same, for nixl's version.
        importlib.metadata.packages_distributions = lambda: packages
        gc.freeze()  # Else each fork copies the whole heap as it collects.
        digest = self._digest()
        baseline = self._baseline(digest)
        earlier = (
            r for path in self.path.parent.glob("*.jsonl") for r in results.read(path).values()
        )
        kills = Counter(result.test for result in earlier if result.kind in verdicts.CAUGHT)

        def rank(test: str) -> tuple[bool, bool, float]:
            item = self._items[test]
            is_known = bool(verdicts.expected_of(item))
            return item.path.stem == "random_runs", is_known, baseline[test][0] / (1 + kills[test])

        def jobs() -> Iterator[Any]:
            for mutant in self.mutants:
                tests = sorted((t for t in baseline if mutant.id in baseline[t][1]), key=rank)
                limits = {test: GRACE_SECONDS + SLOWDOWN * baseline[test][0] for test in tests}
                key = mutant, len(tests), time.monotonic()
                yield key, functools.partial(self._try, mutant, limits)

        for number, fork in enumerate(forks.run(jobs(), self.jobs), 1):
            mutant, reached_by, start = fork.key
            test, kind, detail = _outcome(fork)
            kills[test] += kind in verdicts.CAUGHT
            seconds = round(time.monotonic() - start, 1)
            result = results.Result(mutant.id, kind, detail, test, reached_by, seconds, digest)
            results.append(self.path, result)
            print(f"{number}/{len(self.mutants)} {mutant.id}: {kind}, {seconds} s", file=sys.stderr)

    def _digest(self) -> str:
        files = {p for each in ("rig", "run", "fuzz") for p in (ROOT / "gen" / each).rglob("*.py")}
        for test in {item.path for item in self._items.values()}:
            files.update(test.parent.glob(f"{test.stem}.*"))  # With what lockstep expects.
        digest = hashlib.sha256(repr([*self._items, *(m.id for m in self.everything)]).encode())
        for path in sorted(files):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:12]

    def _baseline(self, digest: str) -> dict[str, tuple[float, set[str]]]:
        """For each test, its seconds and the mutants that it reaches."""
        path, tests = self.path.with_name(f"baseline-{digest}.json"), list(self._items)
        if not path.exists():
            print(f"running {len(tests)} tests with no mutant", file=sys.stderr)
            shares = (tests[start :: self.jobs] for start in range(self.jobs))
            found = {}
            for fork in forks.run(
                ((None, functools.partial(self._probe, share)) for share in shares), self.jobs
            ):
                for test, failure, seconds, reached in fork.messages:
                    if failure and failure[0] != "not exercised":
                        print(f"left out, as it fails as is: {test}: {failure[1]}", file=sys.stderr)
                    found[test] = seconds, [] if failure else reached
                if fork.process.exitcode:
                    raise RuntimeError(
                        f"the run with no mutant exited with {fork.process.exitcode}"
                    )
            path.write_text(json.dumps(found), "utf-8")
        saved = json.loads(path.read_text("utf-8"))
        return {test: (saved[test][0], set(saved[test][1])) for test in tests}

    # The rest runs in a fork.

    def _probe(self, tests: list[str]) -> Iterator[Any]:
        reached = mutants.install_probes(self.everything)
        for test in tests[:1] + tests:  # The first run pays for vLLM's lazy imports.
            reached.clear()
            start = time.process_time()
            yield test, self._run(test), time.process_time() - start, sorted(reached)

    def _try(self, mutant: Mutant, limits: dict[str, float]) -> Iterator[Any]:
        mutant.install()
        apart = 0
        for test, seconds in limits.items():
            yield test, None
            # CPU time, so that a loaded machine catches nothing. The clock only ends a deadlock.
            signal.setitimer(signal.ITIMER_PROF, seconds)
            signal.alarm(round(10 * seconds))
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
