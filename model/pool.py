"""Runs tasks in forked workers. A spec cannot be pickled, and a fork has it already."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

from tqdm import tqdm

from model import command
from model.errors import UsageError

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


def is_worker() -> bool:
    return multiprocessing.parent_process() is not None


def run_tasks(tasks: Sequence[Task[T]], workers: int) -> list[T]:
    """The results in order, or the error of the first task that has one."""
    if workers > 1 and len(tasks) > 1:
        return _Pool(tasks, workers).run()
    results: list[T] = []

    def in_turn() -> None:
        for task in tasks:
            results.append(task.run([results[each] for each in task.needs]))

    command.interruptibly(in_turn)
    return results


class _Pool(Generic[T]):
    def __init__(self, tasks: Sequence[Task[T]], size: int) -> None:
        self._tasks, self._size = tasks, size
        self._workers: dict[Connection, multiprocessing.process.BaseProcess] = {}
        self._busy: dict[Connection, int] = {}
        self._waiting = list(range(len(tasks)))
        self._results: dict[int, Any] = {}

    def run(self) -> list[T]:
        try:
            for number in tqdm(range(len(self._tasks)), unit=" jobs", leave=False, disable=None):
                while number not in self._results:
                    self._hand_out()
                    self._collect()
                if isinstance(self._results[number], Exception):
                    raise self._results[number]
        finally:
            for line in list(self._workers):
                self._dismiss(line)
        return [self._results[number] for number in range(len(self._tasks))]

    def _hand_out(self) -> None:
        for number in list(self._waiting):
            needs = self._tasks[number].needs
            if len(self._busy) < self._size and all(each in self._results for each in needs):
                idle = [line for line in self._workers if line not in self._busy]
                line = idle[0] if idle else self._hire()
                self._waiting.remove(number)
                self._busy[line] = number
                try:
                    line.send((number, [self._results[each] for each in needs]))
                except ConnectionError:
                    continue  # It has been killed, which collecting will find.

    def _collect(self) -> None:
        ready = wait(list(self._busy))
        for line in [each for each in self._busy if each in ready]:
            number = self._busy.pop(line)
            try:
                self._results[number] = line.recv()
            except (EOFError, OSError):
                status = self._dismiss(line)
                ending = f"signal {-status}" if status < 0 else f"status {status}"
                self._results[number] = self._tasks[number].if_killed(f"its worker got {ending}")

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
        for inherited in self._workers:
            inherited.close()  # Else no worker would notice that the parent has gone.
        try:
            while True:
                line.send(self._attempt(*line.recv()))
        except (EOFError, ConnectionError):
            return

    def _attempt(self, number: int, needed: list[T]) -> T | Exception:
        try:
            return self._tasks[number].run(needed)
        except UsageError as error:
            return UsageError(str(error))
        except Exception:
            return RuntimeError(f"in a worker:\n{traceback.format_exc()}")
