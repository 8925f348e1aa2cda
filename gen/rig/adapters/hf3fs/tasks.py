"""Holds back the tasks of a worker's save thread or load thread."""

import queue
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_WAKE_UP = object()


class HeldQueue(queue.Queue[Any]):
    """One thread takes the tasks in order, so a task is let go with all that came before it.

    A task is a tuple that begins with its request's id.
    """

    def __init__(self) -> None:
        super().__init__()
        self.held: deque[Any] = deque()
        self.running: Any = None

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        self.held.append(item)
        for part in item:
            if isinstance(part, Future):
                self._release_on(part, "result", item)
            elif hasattr(part, "enqueued"):
                self._release_on(part.enqueued, "wait", item)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if self.running:  # The thread has come back for more.
            self.running = None
            self.task_done()
        if (task := super().get(block, timeout)) is _WAKE_UP:
            raise queue.Empty
        self.running = task
        return task

    def release(self, is_wanted: Callable[[Any], bool]) -> None:
        """Returns once the thread has done them."""
        while any(map(is_wanted, self.held)):
            super().put(self.held.popleft())
            self.join()

    def wake_up(self) -> None:
        """Else the thread would take up to a second to see that it is to stop."""
        super().put(_WAKE_UP)

    def _release_on(self, awaitable: Any, method: str, task: Any) -> None:
        wait = getattr(awaitable, method)

        def release_and_wait(timeout: float | None = None) -> Any:
            self.release(lambda each: each is task)
            return wait(timeout)

        setattr(awaitable, method, release_and_wait)
