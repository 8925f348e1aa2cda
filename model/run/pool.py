"""Runs tasks in forked workers. A spec cannot be pickled, and a fork has it already."""

import abc
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from tqdm import tqdm

from model.lang.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True)
class Task(Generic[T]):
    run: Callable[[list[T]], T]  # takes the results of `needs`
    if_killed: Callable[[str], T]  # takes what became of its worker
    needs: Sequence[int] = ()  # earlier tasks


def cores() -> int:
    """Those that this process may use, where the system tells."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def default_size() -> int:
    """Each worker may take all the memory that one search is allowed."""
    return min(cores(), 4)


def run_tasks(tasks: Sequence[Task[T]], workers: int) -> list[T]:
    """The results in order, or the error of the first task that has one.

    Even a lone task is forked: that is the likeliest one to be killed for its memory.
    """
    return _Forks(tasks, workers).run()


def attempt(run: Callable[[list[T]], T], needed: list[T]) -> T | Exception:
    """In a worker. An error comes back in a form that can cross between processes."""
    try:
        return run(needed)
    except UsageError as error:
        return UsageError(str(error))
    except Exception:
        return RuntimeError(f"in a worker:\n{traceback.format_exc()}")


class Pool(abc.ABC, Generic[T]):
    """Starts each task once its needs are met, and no more than `size` at a time."""

    def __init__(self, tasks: Sequence[Task[T]], size: int) -> None:
        self.tasks, self._size = tasks, size

    @abc.abstractmethod
    def start(self, number: int, needed: list[T]) -> None: ...

    @abc.abstractmethod
    def finish(self) -> Iterator[tuple[int, T | Exception]]:
        """Wait for one task or more."""

    def run(self) -> list[T]:
        waiting, results = list(range(len(self.tasks))), dict[int, Any]()
        off = min(self._size, len(self.tasks)) == 1 or None  # Each task then has the terminal.
        for wanted in tqdm(range(len(self.tasks)), unit=" jobs", leave=False, disable=off):
            while wanted not in results:
                for number in list(waiting):
                    needs = self.tasks[number].needs
                    running = len(self.tasks) - len(waiting) - len(results)
                    if running < self._size and all(each in results for each in needs):
                        waiting.remove(number)
                        self.start(number, [results[each] for each in needs])
                results.update(self.finish())
            if isinstance(results[wanted], Exception):
                raise results[wanted]
        return [results[number] for number in range(len(self.tasks))]


class _Forks(Pool[T]):
    def __init__(self, tasks: Sequence[Task[T]], size: int) -> None:
        super().__init__(tasks, size)
        self._workers: dict[Connection, multiprocessing.process.BaseProcess] = {}
        self._busy: dict[Connection, int] = {}

    def run(self) -> list[T]:
        try:
            return super().run()
        finally:
            for line in list(self._workers):
                self._dismiss(line)

    def start(self, number: int, needed: list[T]) -> None:
        for line, worker in list(self._workers.items()):
            if line not in self._busy and not worker.is_alive():
                self._dismiss(line)  # It was killed between tasks, which is no task's loss.
        idle = [line for line in self._workers if line not in self._busy]
        line = idle[0] if idle else self._hire()
        self._busy[line] = number
        with contextlib.suppress(ConnectionError):  # It has been killed, which `finish` will find.
            line.send((number, needed))

    def finish(self) -> Iterator[tuple[int, T | Exception]]:
        ready = wait(list(self._busy))
        for line in [each for each in self._busy if each in ready]:
            number = self._busy.pop(line)
            try:
                result = line.recv()
            except (EOFError, OSError):
                status = self._dismiss(line)
                ending = f"signal {-status}" if status < 0 else f"status {status}"
                result = self.tasks[number].if_killed(f"its worker got {ending}")
            yield number, result

    def _hire(self) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._workers[ours] = context.Process(target=self._serve, args=(theirs,), daemon=True)
        self._workers[ours].start()
        theirs.close()
        return ours

    def _dismiss(self, line: Connection) -> int:
        worker = self._workers.pop(line)
        if worker.pid:
            worker.kill()
            worker.join()
        line.close()
        return worker.exitcode or 0

    def _serve(self, line: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
        threading.Thread(target=_end_with_parent, daemon=True).start()
        gc.freeze()  # Collecting would walk, and so copy, all the specs that the parent has loaded.
        sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing takes it from a spec's debugger.
        for inherited in self._workers:
            inherited.close()  # Else no worker would notice that the parent has gone.
        try:
            while True:
                number, needed = line.recv()
                line.send(attempt(self.tasks[number].run, needed))
        except (EOFError, ConnectionError):
            return


def _end_with_parent() -> None:
    """A parent that is killed cannot dismiss its workers, and z3 might never finish."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
