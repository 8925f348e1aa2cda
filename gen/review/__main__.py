"""Says what a change to vLLM breaks or fixes in its KV connectors."""

import argparse
import contextlib
import math
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gen.review import interpreter, report, trees
from gen.review.cache import Cache, default_folder, setup_digest
from gen.review.child import Stopped
from gen.review.review import review
from gen.review.runner import Runner
from gen.review.selection import Selection
from gen.rig import factory
from gen.run.processes import Processes
from gen.run.releases import TableError, table
from model.lang.errors import UsageError
from model.run import caches, command, pool
from model.run.command import count

_EPILOG = """exit status: 0 all that changed has run, and nothing is newly broken; 1 something is;
3 not shown, as changed code did not run or could not be tested; 2 bad usage"""


def parser() -> argparse.ArgumentParser:
    made = command.parser("gen.review", __doc__, _EPILOG)
    add, entries = made.add_argument, factory.table()
    labels = [label for each in entries.values() for label in each.configs]
    names = list(dict.fromkeys([*table().connectors, *labels, *entries]))
    add("--head", type=Path, required=True, metavar="DIR", help="a vLLM source tree, as cloned")
    add("--base", type=Path, metavar="DIR", help="another (default: the installed vLLM)")
    add("--all", action="store_true", help="run every connector's tests on both trees, afresh")
    add("--json", action="store_true", help="print JSON in place of Markdown")
    add("--connector", action="append", default=[], choices=names, metavar="NAME",
        help="only this one, which must be testable here; may be repeated")  # fmt: skip
    add("--only", default="", metavar="TEXT",
        help="only the test FILE::NAME, or else those with this in theirs")  # fmt: skip
    add("--python", metavar="PATH", help="has the trees' dependencies (default: this one)")
    add("--jobs", type=count, default=pool.default_size(), metavar="N",
        help="tests at once (default: %(default)s)")  # fmt: skip
    add("--timeout", type=count, default=120, metavar="SECONDS",
        help="for one test (default: %(default)s)")  # fmt: skip
    return made


@contextlib.contextmanager
def runner_for(options: argparse.Namespace) -> Iterator[Runner]:
    """No process or file of the runner's outlives it."""
    processes = Processes(math.inf)  # Each test has a limit.
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kvspec-")))
        stack.enter_context(processes.stopped_by_signals())
        head = trees.read(options.head)
        if not (found := shutil.which(options.python or sys.executable)):
            raise UsageError(f"--python {options.python}: no such program")
        python = interpreter.probe(Path(found).absolute(), processes, scratch)
        if not (base := options.base or python.vllm):
            raise UsageError(f"{found} has no vLLM to compare with: give --base DIR")
        tests, folder = processes.folder / "tests" / "generated", default_folder()
        with caches.writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield Runner(
            processes,
            python,
            Cache(folder, setup_digest(python, tests)),
            tests,
            scratch,
            options.jobs,
            options.timeout,
            Selection(trees.read(base), head),
            stack,
            options.only,
            afresh=options.all,
        )


def _again(options: argparse.Namespace) -> str:
    given = {name: getattr(options, name) for name in ("head", "base", "python")}
    words = [word for name, value in given.items() if value for word in (f"--{name}", str(value))]
    return shlex.join(["python", "-m", "gen.review", *words])


def main(arguments: list[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        with runner_for(options) as runner:
            result = review(runner, options.connector)
    except Stopped as stop:
        print((report.stop_as_json if options.json else report.stop_as_markdown)(stop))
        print(f"error: {stop}", file=sys.stderr)
        return stop.status
    print((report.as_json if options.json else report.as_markdown)(result, _again(options)))
    for line in report.errors(result):
        print(f"error: {line}", file=sys.stderr)
    return result.status


if __name__ == "__main__":
    command.run(main, TableError)
