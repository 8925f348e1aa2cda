"""Lets threads look up their batches at once, and commit them in the order of the queue."""

import contextlib
import threading
from collections.abc import Iterator


class Turns:
    """A thread commits the batch that it has looked up, which is then still in its core's cache."""

    def __init__(self, expanded: int, found: int, size: int, until: int) -> None:
        self._claimed = self._committed = expanded
        self._found, self._size, self._until = found, size, until
        self._looking, self._is_over = 0, False
        self._changed = threading.Condition()

    def claim(self) -> int | None:
        """The first state of a full batch, which begins and ends where a single thread's would."""
        with self._changed:
            first = self._claimed
            if self._is_over or first >= self._until or first + self._size > self._found:
                return None
            self._claimed += self._size
            self._looking += 1
            return first

    def wait_to_commit(self, first: int) -> bool:
        """Call it when the lookup has ended. Returns whether the search goes on."""
        with self._changed:
            self._looking -= 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_over or self._committed == first)
            return not self._is_over

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """No lookup runs in here. It would keep the old arrays in memory."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or not self._looking)
            yield

    def committed(self, found: int) -> None:
        with self._changed:
            self._committed, self._found = self._committed + self._size, found
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
