"""Gets each connector's run on a tree, from the cache or from a child process."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from gen.review import cases, progress
from gen.review.cache import Cache
from gen.review.interpreter import Interpreter
from gen.review.observations import Answer, Run, Searches
from gen.review.trees import Tree
from gen.rig.factory.entry import Entry
from gen.run import loopback
from gen.run.deployments.subjects import Subject
from gen.run.errors import RunError
from gen.run.neighbours.search import Result, Search
from gen.run.processes import Processes
from gen.run.releases import Connector, table
from gen.run.verdicts import Status

T = TypeVar("T")
LOG_LINES = 20
_RIGS_MODEL = "vllm.model_executor.models.llama"
_IN_NO_TEST = "no test"


class Stopped(Exception):
    """Nothing could be compared."""

    def __init__(self, cause: str, broken: str | None = None) -> None:
        """`broken` says what is newly broken, if that is why."""
        super().__init__(cause)
        self.broken = broken
        self.status = Status.SHOWN_WRONG if broken else Status.NOT_SHOWN


@dataclass(frozen=True)
class Runner:
    processes: Processes
    interpreter: Interpreter
    cache: Cache
    tests: Path
    scratch: Path
    jobs: int
    timeout: int  # for one test
    only: str = ""

    def runs(
        self, side: str, tree: Tree, connectors: Sequence[Connector], *, afresh: bool = False
    ) -> dict[str, Run]:
        return self._cached(side, tree, {c.name: c for c in connectors}, self._observe, afresh)

    def samples(
        self, side: str, tree: Tree, subjects: Sequence[Subject], *, afresh: bool = False
    ) -> dict[str, Run]:
        """Their runs under deployments, by `cases.key`. They are all of one release."""
        return self._cached(side, tree, {cases.key(s): s for s in subjects}, self._sample, afresh)

    def without_tests(self) -> "Runner":
        """One that only shows whether a connector starts."""
        return replace(self, only=_IN_NO_TEST)

    def search(
        self, side: str, tree: Tree, searches: Sequence[Search], subjects: Sequence[Subject] = ()
    ) -> list[list[list[Result]]]:
        """`subjects` are those that the searches under deployments may be of."""
        print(f"{side}: searching neighbouring schedules", file=sys.stderr, flush=True)
        (path := self.scratch / "searches.json").write_bytes(Searches.dump_json([*searches]))
        names = [each.connector for each in searches]
        parts = [part for each in subjects for part in each.parts]
        parts += [table().connectors[name] for name in names]
        return self._ask(side, tree, names, parts, f"--searches={path}").searched

    def _cached(
        self,
        side: str,
        tree: Tree,
        wanted: Mapping[str, T],
        observe: Callable[[str, Tree, list[T]], list[Run]],
        afresh: bool,
    ) -> dict[str, Run]:
        found = {name: None if afresh else self.cache.find(tree, name) for name in wanted}
        if missing := [name for name in wanted if not found[name]]:
            print(f"{side}: testing {', '.join(missing)}", file=sys.stderr, flush=True)
            start = time.monotonic()
            for run in observe(side, tree, [wanted[name] for name in missing]):
                if not (self.only or run.failure):
                    self.cache.keep(tree, run)
                found[run.connector] = run
            print(f"{side}: took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
        return {name: run for name, run in found.items() if run}

    def _observe(self, side: str, tree: Tree, connectors: Sequence[Connector]) -> list[Run]:
        return self._ask(side, tree, [each.name for each in connectors], connectors).runs

    def _sample(self, side: str, tree: Tree, subjects: Sequence[Subject]) -> list[Run]:
        parts = [part for each in subjects for part in each.parts]
        return self._ask(side, tree, [*map(cases.key, subjects)], parts, "--deployments").runs

    def _ask(
        self,
        side: str,
        tree: Tree,
        names: list[str],
        parts: Sequence[Connector | Entry],
        *options: str,
    ) -> Answer:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        out, python = folder / "answer.json", self.interpreter.python
        command: list[str | Path] = [python, "-m", "gen.review.observer", *options]
        command += [f"--tests={self.tests}", f"--out={out}", f"--only={self.only}"]
        command += [f"--jobs={self.jobs}", f"--timeout={self.timeout}"]
        command += names
        if any(each.loopback_only for each in parts):
            command = loopback.isolated(python, command)
        self.run_on(side, tree, command, out)
        answer = Answer.model_validate_json(out.read_bytes())
        if answer.failure:
            raise Stopped(f"the rig cannot load the {side}, {tree.folder}: {answer.failure}")
        return answer

    def run_on(self, side: str, tree: Tree, command: Sequence[str | Path], out: Path) -> None:
        """Run a command that imports the tree as vLLM, and writes `out` in a folder of its own."""
        folder, python = out.parent, self.interpreter.python
        log = folder / "log"
        variables = os.environ | {
            "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",  # Else the order of a set could differ between the trees.
            "PYTHONPATH": str(self._overlay(tree, folder / "path")),
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(folder),  # A fork cleans nothing up.
        }
        what = f"testing the {side}, {tree.folder},"
        try:
            with progress.lent(variables) as lent:
                status = self.processes.run(what, command, log, variables=variables, inherit=lent)
            if not out.exists():
                raise RunError(f"{what} ended with status {status}", log)
        except RunError as error:
            tail = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
            raise Stopped("\n  | ".join([str(error), *tail])) from None

    def _overlay(self, tree: Tree, folder: Path) -> Path:
        """Make a folder for the path with only the package: a clone's root has `tests` and more."""
        folder.mkdir()
        (folder / "vllm").symlink_to(tree.folder / "vllm")
        for package in ("gen", "model", "spec"):
            (folder / package).symlink_to(self.processes.folder / package)
        # The rig names vLLM's own cache for this version. What it holds depends on one module,
        # and takes a second import of vLLM to make.
        version = f"0+tree.{tree.modules.get(_RIGS_MODEL, 'none')}"
        (record := folder / f"vllm-{version}.dist-info").mkdir()
        metadata = f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n"
        (record / "METADATA").write_text(metadata, "utf-8")
        return folder
