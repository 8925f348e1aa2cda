"""Lets the rig move the clocks that a connector reads in Python, and end its threads' sleeps."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

WEEK = 7 * 24 * 3600
monotonic, sleep = time.monotonic, time.sleep  # The rig's own stay real.
_event_wait = threading.Event.wait
_SLICE_SECONDS = 0.05
_ahead = 0
_sleepers: set[int] = set()  # the threads that will see a move at the end of their slice


class _Shifted:
    """No function, which would become a method if a class kept it."""

    def __init__(self, name: str) -> None:
        self.__name__, self._real = name, getattr(time, name)
        self._unit = 10**9 if name.endswith("_ns") else 1

    def __call__(self) -> Any:
        return self._real() + _ahead * self._unit


class _Sleep:
    def __call__(self, seconds: float) -> None:
        _wait(sleep, seconds)


_STAND_INS: dict[str, Any] = {
    name + unit: _Shifted(name + unit)
    for name in ("time", "monotonic", "perf_counter")
    for unit in ("", "_ns")
} | {"sleep": _Sleep()}


@contextlib.contextmanager
def movable() -> Iterator[None]:
    """Import the connector in this too, so that it covers `from time import monotonic`."""
    global _ahead

    def wait(event: threading.Event, timeout: float | None = None) -> bool:
        if timeout is None:
            return _event_wait(event)
        return _wait(lambda seconds: _event_wait(event, seconds), timeout)

    with mock.patch.multiple(time, **_STAND_INS), mock.patch.object(threading.Event, "wait", wait):
        try:
            yield
        finally:
            _ahead = 0


def advance(seconds: int) -> None:
    global _ahead
    _ahead += seconds
    if _sleepers:
        sleep(_SLICE_SECONDS)


def _wait(real: Callable[[float], Any], seconds: float) -> bool:
    """Wait in slices, until `real` is true or the moved clock says that the time is up."""
    deadline, ahead = monotonic() + seconds, _ahead
    try:
        while seconds > _SLICE_SECONDS:
            _sleepers.add(threading.get_ident())
            if real(_SLICE_SECONDS):
                return True
            seconds = max(0, deadline - monotonic() - max(0, _ahead - ahead))
    finally:
        _sleepers.discard(threading.get_ident())
    return bool(real(seconds))
