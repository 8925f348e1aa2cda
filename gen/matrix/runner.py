"""Spreads the releases' tests and model checks over the cores."""

import functools
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from gen.matrix import modelled, real_code, sharing
from gen.matrix.agreement import Run
from gen.matrix.environments import Environments, recipe
from gen.run.errors import RunError
from gen.run.processes import Processes
from gen.run.releases import Release, table
from model.lang import loader
from model.run.catalogue import Finding, bundled_findings

_Job = tuple[list[Run], str, Callable[[], None]]  # the runs that it is for, its title, and the work


@dataclass(frozen=True)
class Runner:
    processes: Processes
    environments: Environments
    logs: Path
    pytest_arguments: list[str]
    is_beside_make_test: bool = False  # which runs most deployments on the newest release

    def run(self, releases: list[Release], jobs: int) -> list[Run]:
        catalogue = bundled_findings()
        runs = {}
        work: list[_Job] = []
        for release in releases:
            specs = [connector.name for connector in release.connectors]
            findings = [finding for finding in catalogue if finding.spec in specs]
            runs[release.name] = run = Run(release.name, findings, bool(self.pytest_arguments))
            work.append(([run], "tests", functools.partial(self._test, release, run)))
        for spec, names in _model_checks(releases, catalogue):
            alike = [runs[name] for name in names]
            work.append((alike, f"{spec} model", functools.partial(self._check, spec, alike)))
        with ThreadPoolExecutor(jobs) as pool:
            # The long jobs go first, so that the short ones fill the gaps.
            futures = [pool.submit(_attempt, *job) for job in work]
            for future in tqdm(futures, unit=" jobs", leave=False, disable=None):
                future.result()
        return list(runs.values())

    def build(self, release: Release) -> Path:
        log = self.logs / f"{release.name}.install.log"
        return self.environments.python(recipe(table(), release), log)

    def _test(self, release: Release, run: Run) -> None:
        python, log = self.build(release), self.logs / f"{release.name}.pytest.log"
        arguments = self.pytest_arguments
        if self.is_beside_make_test:
            arguments = ["-m", "not deployment(in_make_test=True)", *arguments]
        run.tested = real_code.run_tests(self.processes, release, python, arguments, log)

    def _check(self, spec: str, alike: list[Run]) -> None:
        log = self.logs / f"{alike[0].release}.{spec}.log"
        objections = modelled.disagreements(self.processes, spec, alike[0].release, log)
        for run in alike:
            run.model.extend(objections)


def _model_checks(releases: list[Release], catalogue: list[Finding]) -> list[tuple[str, list[str]]]:
    by_spec: dict[str, list[str]] = {}
    for release in releases:
        for connector in release.connectors:
            by_spec.setdefault(connector.name, []).append(release.name)
    return [
        (spec, group)
        for spec, names in by_spec.items()
        for group in sharing.alike(loader.load(loader.find(spec)), catalogue, names)
    ]


def _attempt(runs: list[Run], title: str, work: Callable[[], None]) -> None:
    start = time.monotonic()
    try:
        work()
    except RunError as error:
        for run in runs:
            run.errors.append(error)
    names = ", ".join(run.release for run in runs)
    tqdm.write(f"{names}: {title} took {time.monotonic() - start:.0f} s\n", sys.stderr, end="")
