"""Runs each job in a fork of this process, so that vLLM is imported only once."""

import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any


@dataclass
class Fork:
    key: Any
    process: Any
    messages: list[Any] = field(default_factory=list)


def run(jobs: Iterable[tuple[Any, Callable[[], Iterator[Any]]]], width: int) -> Iterator[Fork]:
    """Gives each fork as it ends, with what its job yielded. `jobs` is read as slots come free."""
    context, waiting = multiprocessing.get_context("fork"), iter(jobs)
    running: dict[Connection, Fork] = {}
    with tempfile.TemporaryDirectory(prefix="kvspec-") as folder:  # A fork cleans nothing up.
        try:
            while True:
                while len(running) < width and (job := next(waiting, None)):
                    reader, writer = context.Pipe(duplex=False)
                    process = context.Process(target=_work, args=(job[1], writer, folder))
                    process.start()
                    writer.close()
                    running[reader] = Fork(job[0], process)
                if not running:
                    return
                for reader in wait(list(running)):
                    try:
                        running[reader].messages.append(reader.recv())
                    except EOFError:
                        running[reader].process.join()
                        yield running.pop(reader)
        finally:
            for fork in running.values():
                fork.process.kill()
                fork.process.join()


def _work(job: Callable[[], Iterator[Any]], writer: Connection, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends it, and records nothing.
    tempfile.tempdir, stderr = folder, os.dup(2)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        for message in job():
            writer.send(message)
    except BaseException:
        os.write(stderr, traceback.format_exc().encode())
        os._exit(os.EX_SOFTWARE)
    os._exit(0)  # Without waiting for a broken engine's threads.
