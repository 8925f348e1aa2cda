"""Starts processes that import a tree as vLLM, and keeps one observer for each tree."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gen.review.interpreter import Interpreter
from gen.review.observations import Message, Request
from gen.review.trees import Tree
from gen.run import loopback
from gen.run.processes import Processes
from gen.run.verdicts import Status

LOG_LINES = 20
_RIGS_MODEL = "vllm.model_executor.models.llama"


class Stopped(Exception):
    """Nothing could be compared."""

    def __init__(self, cause: str, broken: str | None = None) -> None:
        """`broken` says what is newly broken, if that is why."""
        super().__init__(cause)
        self.broken = broken
        self.status = Status.SHOWN_WRONG if broken else Status.NOT_SHOWN


class Child:
    """The folder and the variables of one such process."""

    def __init__(
        self, side: str, tree: Tree, processes: Processes, python: Interpreter, scratch: Path
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.processes, self.python = processes, python
        self.name, self.log = f"the {side}, {tree.folder}", self.folder / "log"
        self.variables = os.environ | {
            "PATH": os.pathsep.join([str(python.python.parent), *os.get_exec_path()]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",  # Else the order of a set could differ between the trees.
            "PYTHONPATH": str(self._overlay(tree)),
            "PYTHONSAFEPATH": "1",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self.folder),  # A fork cleans nothing up.
        }

    def run(self, command: Sequence[str | Path], out: Path) -> None:
        """The command must write `out`."""
        status = self.processes.run(self.name, command, self.log, variables=self.variables)
        if not out.exists():
            raise self.ended(status)

    def ended(self, status: int) -> Stopped:
        tail = self.log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        return Stopped("\n  | ".join([f"testing {self.name}, ended with status {status}", *tail]))

    def _overlay(self, tree: Tree) -> Path:
        """Make a folder for the path with only the package: a clone's root has `tests` and more."""
        (folder := self.folder / "path").mkdir()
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


class Observer:
    """A gen.review.observer. It imports the tree as soon as it starts, and only that once."""

    def __init__(self, child: Child, options: Sequence[str], stack: contextlib.ExitStack) -> None:
        self._child, (self._pipe, theirs) = child, multiprocessing.Pipe()
        python, number = child.python.python, theirs.fileno()
        command: list[str | Path] = [python, "-m", "gen.review.observer", *options]
        command.append(f"--pipe={number}")
        if child.python.has_namespace:
            command = loopback.isolated(python, command)
        with theirs:
            self._process = stack.enter_context(
                child.processes.started(
                    command, child.log, variables=child.variables, inherit=[number]
                )
            )
        stack.callback(self._process.kill)  # It has nothing to save, and may still be importing.
        stack.callback(self._pipe.close)

    def ask(self, request: Request) -> Iterator[Message]:
        """The last message is the answer."""
        with contextlib.suppress(ConnectionError):  # It has ended, as the first read will show.
            self._pipe.send_bytes(request.model_dump_json().encode())
        while True:
            message = Message.model_validate_json(self._read())
            if message.failure:
                raise Stopped(f"the rig cannot load {self._child.name}: {message.failure}")
            yield message
            if message.left is None:
                return

    def _read(self) -> bytes:
        with contextlib.suppress(EOFError, ConnectionError):
            while self._process.poll() is None:
                self._child.processes.pause(0)
                if self._pipe.poll(0.05):
                    return self._pipe.recv_bytes()
        raise self._child.ended(self._process.wait())
