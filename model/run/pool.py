"""Runs tasks in forked workers. A spec cannot be pickled, and a fork has it already."""

import abc
import contextlib
import gc
import itertools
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
Watch = Callable[[int, T], None]  # gets each task's number and result, in order, as they come

# tqdm's own lock is shared with every fork, and a worker that is killed may hold it.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0  # Its thread could hold this one at a fork.


@dataclass(frozen=True)
class Task(Generic[T]):
    run: Callable[[list[T]], T]  # takes the results of `needs`
    if_killed: Callable[[str], T]  # takes what became of its worker
    needs: Sequence[int] = ()  # earlier tasks


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def default_size() -> int:
    """The number of workers. It is capped, since each may take all of --max-memory."""
    return min(cores(), 4)


def run_tasks(tasks: Sequence[Task[T]], workers: int, watch: Watch[T] | None = None) -> list[T]:
    """The results in order, or the error of the first task that has one.

    Even a lone task is forked: that is the likeliest one to be killed for its memory.
    """
    return _Forks(tasks, workers).run(watch)


def attempt(run: Callable[[list[T]], T], needed: list[T]) -> T | Exception:
    """Run a task in a worker, and return any error in a form that can be pickled."""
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

    def run(self, watch: Watch[T] | None = None) -> list[T]:
        waiting, results = list(range(len(self.tasks))), dict[int, Any]()
        off = min(self._size, len(self.tasks)) == 1 or None  # Each task then has the terminal.
        for wanted in tqdm(range(len(self.tasks)), unit=" jobs", leave=False, disable=off):
            while wanted not in results:
                running = len(self.tasks) - len(waiting) - len(results)
                ready = (n for n in waiting if all(each in results for each in self.tasks[n].needs))
                for number in list(itertools.islice(ready, self._size - running)):
                    waiting.remove(number)
                    self.start(number, [results[each] for each in self.tasks[number].needs])
                results.update(self.finish())
            if isinstance(results[wanted], Exception):
                raise results[wanted]
            if watch:
                watch(wanted, results[wanted])
        return [results[number] for number in range(len(self.tasks))]


class _Forks(Pool[T]):
    def __init__(self, tasks: Sequence[Task[T]], size: int) -> None:
        super().__init__(tasks, size)
        self._workers: dict[Connection, multiprocessing.process.BaseProcess] = {}
        self._busy: dict[Connection, int] = {}

    def run(self, watch: Watch[T] | None = None) -> list[T]:
        try:
            return super().run(watch)
        finally:
            for pipe in list(self._workers):
                self._stop_worker(pipe)

    def start(self, number: int, needed: list[T]) -> None:
        for pipe, worker in list(self._workers.items()):
            if pipe not in self._busy and not worker.is_alive():
                self._stop_worker(pipe)  # It was killed between tasks, so no task is lost.
        idle = [pipe for pipe in self._workers if pipe not in self._busy]
        pipe = idle[0] if idle else self._start_worker()
        self._busy[pipe] = number
        with contextlib.suppress(ConnectionError):  # It has been killed, which `finish` will find.
            pipe.send((number, needed))

    def finish(self) -> Iterator[tuple[int, T | Exception]]:
        ready = wait(list(self._busy))
        for pipe in [each for each in self._busy if each in ready]:
            number = self._busy.pop(pipe)
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                status = self._stop_worker(pipe)
                ending = f"signal {-status}" if status < 0 else f"status {status}"
                result = self.tasks[number].if_killed(f"its worker got {ending}")
            yield number, result

    def _start_worker(self) -> Connection:
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self._workers[ours] = context.Process(target=self._serve, args=(theirs,), daemon=True)
        self._workers[ours].start()
        theirs.close()
        return ours

    def _stop_worker(self, pipe: Connection) -> int:
        worker = self._workers.pop(pipe)
        if worker.pid:
            worker.kill()
            worker.join()
        pipe.close()
        return worker.exitcode or 0

    def _serve(self, pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
        threading.Thread(target=_end_with_parent, daemon=True).start()
        gc.freeze()  # Collecting would walk, and so copy, all the specs that the parent has loaded.
        sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing takes it from a spec's debugger.
        for inherited in self._workers:
            inherited.close()  # Else no worker would notice that the parent has gone.
        try:
            while True:
                number, needed = pipe.recv()
                pipe.send(attempt(self.tasks[number].run, needed))
        except (EOFError, ConnectionError):
            return


def _end_with_parent() -> None:
    """Exit when the parent does. One that is killed cannot stop its workers itself."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
