"""The worker's own _push_writer_loop, on a greenlet in place of its thread."""

import threading
from collections.abc import Callable
from typing import Any

from greenlet import getcurrent, greenlet


class Writer:
    """Stands in for the thread. The loop runs only inside `run`, and until it would block."""

    def __init__(self, target: Callable[[], None], **_: Any) -> None:
        self._loop = greenlet(target)
        self._is_killed = False

    def run(self) -> None:
        if not (self._loop.dead or self._is_killed):
            self._loop.parent = getcurrent()
            self._loop.switch()

    def kill(self) -> None:
        self._is_killed = True

    def start(self) -> None:
        self.run()

    def join(self, timeout: float) -> None:
        self._is_killed = False
        self.run()


class Event(threading.Event):
    def wait(self, timeout: float | None = None) -> bool:
        """A timeout is over by the time that the loop is run again."""
        caller = getcurrent()
        while not self.is_set():
            assert caller.parent is not None, "only the writer waits"
            caller.parent.switch()
            if timeout is not None:
                break
        return self.is_set()


class Threading:
    """A stand-in for the `threading` module, in push_worker."""

    Event, Lock = Event, staticmethod(threading.Lock)

    def __init__(self) -> None:
        self.unclaimed: list[Writer] = []

    def Thread(self, **keywords: Any) -> Writer:
        self.unclaimed.append(Writer(**keywords))
        return self.unclaimed[-1]
