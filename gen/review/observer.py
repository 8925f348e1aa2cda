"""Runs in a child process, with the tree as `vllm`: imports it once, then forks for the tests.

A test runs to its end whatever any model expects, so that two trees take the very same steps.
"""

import argparse
import functools
import gc
import importlib
import runpy
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gen.review.observations import Answer, Observation, Run, Test, selected
from gen.rig import contract, environment
from gen.rig.contract import target
from gen.rig.contract.verdicts import NotExercised
from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import PropertyViolation
from model.run import pool

Function = Callable[[Any], None]
_Result = tuple[Observation | None, set[str]]  # with the modules that were new to its process


class _Imports:
    """A finder that finds nothing. Unlike `sys.modules`, it also sees the imports that fail."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.partition(".")[0] == "vllm":
            self._names.add(name)

    def take(self) -> set[str]:
        names, self._names = self._names, set()
        return names


class _Overdue(RigError):
    pass


def collect(folder: Path, connector: str) -> Iterator[tuple[Test, Function]]:
    for path in sorted(folder.glob("test_*.py")):
        if f'"{connector}"' not in path.read_text("utf-8"):  # Loading them all takes seconds.
            continue
        names = runpy.run_path(str(path))
        shared = names.get("pytestmark", [])
        for name, function in names.items():
            if name.startswith("test_"):
                own = getattr(function, "pytestmark", [])
                found = [*(shared if isinstance(shared, list) else [shared]), *own]
                marks = {mark.name: mark for mark in found}
                if "connector" in marks and marks["connector"].args[0] == connector:
                    yield _described(path.name, function, marks), function


def _described(file: str, function: Function, marks: dict[str, Any]) -> Test:
    predicted = marks["finding"].kwargs if "finding" in marks else {}
    unavoidable = marks["tour"].kwargs.get("unavoidable", {}) if "tour" in marks else {}
    return Test(
        file=file,
        name=function.__name__,
        summary=" ".join((function.__doc__ or "").split()),
        connector=marks["connector"].args[0],
        releases=marks["connector"].kwargs["releases"],
        has_lockstep="tour" in marks,
        unavoidable={r: [prop for _, prop, _ in found] for r, found in unavoidable.items()},
        finding=marks["finding"].args[0] if predicted else None,
        shows_on=predicted.get("releases", {}),
        not_applicable=predicted.get("not_applicable", {}),
        breaks=predicted.get("breaks", {}),
    )


def observe(test: Test, function: Function, build: Callable[[], Any]) -> Observation:
    seen = Observation(test=test)

    def look() -> None:
        seen.views.append({key: value for key, value in cluster.view().items() if value})
        seen.signals.append(sorted(cluster.journal.take_signals()))

    try:
        with build() as cluster:
            seen.steps = cluster.journal.steps
            if test.has_lockstep:
                cluster.journal.after_step.append(look)
            try:
                function(cluster)
            except PropertyViolation as error:
                seen.violations += error.violations
            finally:
                seen.violations += cluster.journal.violations.values()
    except WindowMissed as error:
        seen.missed = str(error).partition(" by: ")[0]
    except NotExercised as error:
        seen.missed = str(error)
    except (KeyboardInterrupt, _Overdue):
        raise
    except BaseException as error:
        seen.error = explain(error)
    return seen


def explain(error: BaseException) -> str:
    """The error on one line, with the last place in vLLM or in the rig that it passed through."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    places = [(each.filename, each.lineno) for each in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    root = Path(__file__).parents[2]  # the runner's overlay, which has the tree too
    known = [
        f" ({Path(file).relative_to(root)}:{line})"
        for file, line in places
        if Path(file).is_relative_to(root) and file != __file__
    ]
    text = str(error) if isinstance(error, RigError) else f"{type(error).__name__}: {error}"
    return " ".join(text.replace(f"{root}/", "").split()) + "".join(known[-1:])


class _Worker:
    """One connector's tests. Each fork has a copy."""

    def __init__(self, connector: str, imports: _Imports, timeout: int) -> None:
        self._connector, self._imports, self._timeout = connector, imports, timeout
        self._build: Callable[[], Any] | None = None
        self._gave_up: str | None = None  # The same would befall hundreds of tests, slowly.

    def start(self, _: object) -> _Result:
        self._guarded(self._load)
        return None, self._imports.take()

    def run(self, test: Test, function: Function, _: object) -> _Result:
        seen = self._guarded(lambda: observe(test, function, self._load()))
        return seen or Observation(test=test, error=self._gave_up), self._imports.take()

    def _guarded(self, work: Callable[[], Any]) -> Any:
        def interrupt(*_: object) -> None:
            raise _Overdue(f"a test has not ended after {self._timeout} s")

        signal.signal(signal.SIGALRM, interrupt)
        signal.alarm(self._timeout)
        try:
            return None if self._gave_up else work()
        except BaseException as error:
            self._gave_up = explain(error)
        finally:
            signal.alarm(0)

    def _load(self) -> Callable[[], Any]:
        if not self._build:
            if self._connector == contract.NAME:
                kind = importlib.import_module("gen.rig.contract.cluster").AnyConnector
                build: Any = functools.partial(kind, target.parse(None, None, self._timeout))
            else:
                name = self._connector.replace("-", "_")
                build = importlib.import_module(f"gen.rig.adapters.{name}").CLUSTER
            with build() as first:
                first.start()
            gc.freeze()
            self._build = build
        return self._build


def _run(connector: str, imports: _Imports, options: argparse.Namespace) -> Run:
    def killed(test: Test | None, how: str) -> _Result:
        return Observation(test=test, error=f"the process died: {how}") if test else None, set()

    worker = _Worker(connector, imports, options.timeout)
    tasks = [pool.Task(worker.start, functools.partial(killed, None))]
    collected = list(collect(options.tests, connector))
    wanted = selected((test for test, _ in collected), options.only)
    for test, function in collected:
        if test.id in wanted:
            work = functools.partial(worker.run, test, function)
            tasks.append(pool.Task(work, functools.partial(killed, test)))
    results = pool.run_tasks(tasks, options.jobs) if len(tasks) > 1 else []
    imported = sorted({name for _, names in results for name in names})
    return Run(connector=connector, imported=imported, observations=[s for s, _ in results if s])


def _answer(options: argparse.Namespace) -> Answer:
    sys.meta_path.insert(0, imports := _Imports())
    environment.prepare()
    gc.disable()  # Importing makes no garbage, and looking for some takes seconds.
    try:
        # No engine, and so no thread or socket, may exist at a fork.
        importlib.import_module("gen.rig.vllm.engine_core")._model_config()
    except (Exception, SystemExit, RigError) as error:
        traceback.print_exc()
        return Answer(failure=explain(error))
    gc.freeze()
    gc.enable()
    return Answer(runs=[_run(name, imports, options) for name in options.connectors])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("connectors", nargs="+")
    for name, kind in {
        "tests": Path,
        "out": Path,
        "only": str,
        "jobs": int,
        "timeout": int,
    }.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    options = parser.parse_args()
    options.out.write_text(_answer(options).model_dump_json(), "utf-8")


if __name__ == "__main__":
    main()
