"""Spreads the releases' tests and model checks over the cores."""

import functools
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gen.matrix import modelled, real_code
from gen.matrix.environments import Environments, recipe
from gen.matrix.errors import RunError
from gen.matrix.judge import Run
from gen.matrix.processes import Processes
from gen.rig.releases import Release, table
from model import loader
from model.catalogue import read_findings


@dataclass(frozen=True)
class Runner:
    processes: Processes
    environments: Environments
    logs: Path
    pytest_arguments: list[str]

    def run(self, releases: list[Release], jobs: int) -> list[Run]:
        catalogue = read_findings(loader.spec_folder())
        runs, tests, checks = [], [], []
        for release in releases:
            specs = [connector.name for connector in release.connectors]
            findings = [finding for finding in catalogue if finding.spec in specs]
            runs.append(run := Run(release.name, findings, bool(self.pytest_arguments)))
            tests.append((run, "tests", functools.partial(self._test, release, run)))
            for spec in specs:
                checks.append((run, f"{spec} model", functools.partial(self._check, spec, run)))
        with ThreadPoolExecutor(jobs) as pool:
            # The long jobs go first, so that the short ones fill the gaps.
            for future in [pool.submit(_attempt, *job) for job in tests + checks]:
                future.result()
        return runs

    def build(self, release: Release) -> Path:
        log = self.logs / f"{release.name}.install.log"
        return self.environments.python(recipe(table(), release), log)

    def _test(self, release: Release, run: Run) -> None:
        python, log = self.build(release), self.logs / f"{release.name}.pytest.log"
        run.tested = real_code.run_tests(
            self.processes, release, python, self.pytest_arguments, log
        )

    def _check(self, spec: str, run: Run) -> None:
        log = self.logs / f"{run.release}.{spec}.log"
        run.model.extend(modelled.disagreements(self.processes, spec, run.release, log))


def _attempt(run: Run, title: str, work: Callable[[], None]) -> None:
    start = time.monotonic()
    try:
        work()
    except RunError as error:
        run.errors.append(error)
    sys.stderr.write(f"{run.release}: {title} took {time.monotonic() - start:.0f} s\n")
