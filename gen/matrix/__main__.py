"""Tests each release in its own environment, and checks its model."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from gen.matrix import agreement, report, system
from gen.matrix.environments import Environments, default_cache, recipe
from gen.matrix.outcomes import Problem
from gen.matrix.runner import Runner
from gen.run.errors import RunError
from gen.run.processes import Processes
from gen.run.releases import Release, TableError, table
from gen.run.verdicts import Outcome
from model.lang.errors import UsageError, unknown
from model.run import caches, command, pool
from model.run.command import count

_EPILOG = """Arguments after -- go to pytest. exit status: 0 all agree; 1 the model, the catalogue
and the real code disagree; 2 bad usage; 3 not shown"""


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("gen.matrix", __doc__, _EPILOG)
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    jobs = pool.default_size()
    which = parser.add_mutually_exclusive_group().add_argument
    which("--release", action="append", metavar="R", help="may be repeated (default: all)")
    which("--sample", action="store_true", help="only the releases that CI runs")
    add("--jobs", type=count, default=jobs, metavar="N", help="at once (default: %(default)s)")
    add("--timeout", type=count, default=3600, metavar="SECONDS",
        help="for each install, pytest run and model check (default: %(default)s)")  # fmt: skip
    mode("--json", action="store_true", help="print the results as JSON")
    mode("--build", action="store_true", help="only install, and print each release's Python")
    mode("--missing-packages", action="store_true", help="only list the missing system packages")
    return parser


def _releases(names: list[str] | None, *, sample: bool) -> list[Release]:
    known = table().releases
    if sample:
        return [release for release in known.values() if release.in_sample]
    for name in names or []:
        if name not in known:
            raise UsageError(unknown("release", name, known))
    return [release for name, release in known.items() if name in (names or known)]


def _new_log_folder(cache: Path) -> Path:
    with caches.writing_to(cache):
        (cache / "logs").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=cache / "logs", prefix=""))


def _build(runner: Runner, releases: list[Release]) -> int:
    for release in releases:
        try:
            print(runner.build(release), flush=True)
        except RunError as error:
            problems = [Problem(release.name, Outcome.ERROR, str(error), str(error.log))]
            print(report.error_logs(problems) + report.as_text([], [], problems), file=sys.stderr)
            return 3
    return 0


def _test(runner: Runner, releases: list[Release], options: argparse.Namespace) -> int:
    runs = runner.run(releases, options.jobs)
    cells = [cell for run in runs for cell in agreement.cells(run)]
    problems = [problem for run in runs for problem in agreement.problems(run)]
    tours = [tally for run in runs for tally in agreement.tours(run)]
    unshown = problems
    if len(runs) == 1 and (tested := runs[0].tested):
        output = sys.stderr if options.json else sys.stdout
        print(tested.log.read_text(errors="replace"), file=output, flush=True)
        unshown = [problem for problem in problems if problem.log != str(tested.log)]
    sys.stderr.write(report.error_logs(unshown))
    print((report.as_json if options.json else report.as_text)(cells, tours, problems))
    return agreement.exit_status(runs)


def main(arguments: list[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    split = words.index("--") if "--" in words else len(words)
    options, for_pytest = _parser().parse_args(words[:split]), words[split + 1 :]
    releases = _releases(options.release, sample=options.sample)
    if for_pytest and (options.build or options.missing_packages):
        raise UsageError("--build and --missing-packages take no arguments for pytest")
    if options.missing_packages:
        sys.stdout.writelines(f"{package}\n" for package in system.missing_packages(releases))
        return 0
    system.check_packages(releases)
    processes = Processes(options.timeout)
    environments = Environments(default_cache(), processes)
    logs = _new_log_folder(environments.cache)
    runner = Runner(processes, environments, logs, for_pytest, is_beside_make_test=options.sample)
    status = 0
    try:
        environments.check_can_build([recipe(table(), release) for release in releases])
        with processes.stopped_by_signals():
            status = _build(runner, releases) if options.build else _test(runner, releases, options)
        return status
    finally:
        if not status:  # Else the report points to them.
            shutil.rmtree(runner.logs)


if __name__ == "__main__":
    command.run(main, TableError)
