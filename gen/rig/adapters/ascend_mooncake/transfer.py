"""Gives each worker its own real TransferEngine, where vllm-ascend has one for the process."""

import contextlib
from collections.abc import Callable
from typing import Any

# Stopping an engine takes a second, so the next cluster takes over the last one's.
_SPARE: list[Any] = []


class _HeldEngine:
    def __init__(self, real: Any, may_read: Callable[[], bool], failures: list[int]) -> None:
        self._real, self._may_read, self._failures = real, may_read, failures

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def batch_transfer_sync_read(self, *args: Any) -> Any:
        if not self._may_read():
            return -1
        if (status := self._real.batch_transfer_sync_read(*args)) < 0:
            self._failures.append(status)
        return status


class TransferEngines(contextlib.ExitStack):
    """Stands in for `global_te`, and gives each worker a real engine as it is built."""

    def __init__(self, global_te: Any, may_read: Callable[[], bool]) -> None:
        super().__init__()
        self._new, self._may_read = type(global_te), may_read
        self.failures: list[int] = []  # that no test asked for

    def get_transfer_engine(self, hostname: str, device_name: str | None) -> _HeldEngine:
        self._current = self._new()
        self._current.transfer_engine = _SPARE.pop() if _SPARE else None
        self._real = self._current.get_transfer_engine(hostname, device_name)
        self.callback(_SPARE.append, self._real)
        return _HeldEngine(self._real, self._may_read, self.failures)

    def register_buffer(self, pointers: list[int], sizes: list[int]) -> None:
        self._current.register_buffer(pointers, sizes)
        for pointer in pointers:
            self.callback(self._real.unregister_memory, pointer)
