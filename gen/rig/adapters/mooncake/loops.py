"""The connector's event loops, on their own threads and on the rig's clock."""

import asyncio
import contextlib
import selectors
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVarTuple

from gen.rig.clock import Clock
from gen.rig.errors import RigError

PATIENCE_SECONDS = 20
_Ts = TypeVarTuple("_Ts")


class _Selector(selectors.DefaultSelector):
    on_idle: Callable[[], None] | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """No timer comes due in real time, so a loop with nothing to run waits to be woken."""
        if (events := super().select(0)) or timeout == 0:
            return events
        on_idle, self.on_idle = self.on_idle, None
        if on_idle:
            on_idle()
        return super().select(None)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock, loops: "Loops") -> None:
        self._rig_clock, self._rig_selector, self._rig_loops = clock, _Selector(), loops
        self._workers_thread = threading.current_thread()
        super().__init__(self._rig_selector)

    def time(self) -> float:
        return self._rig_clock.now

    def call_soon_threadsafe(
        self, callback: Callable[[*_Ts], object], *args: *_Ts, context: Context | None = None
    ) -> asyncio.Handle:
        """The loop wins each race with the worker's thread, so that a step leaves it nothing."""
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        is_vllms = sys._getframe(1).f_globals["__name__"].startswith("vllm")
        is_workers = is_vllms and threading.current_thread() is self._workers_thread
        if is_workers and callback != self.stop:
            self._rig_loops.run_until_quiet()
        return handle

    def when_idle(self, callback: Callable[[], None]) -> None:
        self.call_soon_threadsafe(setattr, self._rig_selector, "on_idle", callback)


class Asyncio:
    """Stands in for the connector's `asyncio`."""

    def __init__(self, clock: Clock, loops: "Loops") -> None:
        self._clock, self._loops = clock, loops

    def __getattr__(self, name: str) -> Any:
        return getattr(asyncio, name)

    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        self._loops.add(loop := _Loop(self._clock, self._loops))
        return loop

    async def sleep(self, seconds: float) -> None:
        """A retry's pause is too short for a test's clock."""
        await asyncio.sleep(seconds if seconds >= 1 else 0)

    def run_coroutine_threadsafe(
        self, coroutine: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop
    ) -> Future[Any]:
        """The loop wins here too."""
        future = asyncio.run_coroutine_threadsafe(coroutine, loop)
        self._loops.run_until_quiet()
        return future


class Loops:
    """Waits until the loops of all engines have nothing to do."""

    def __init__(self) -> None:
        self._loops: list[_Loop] = []
        self._changed = threading.Condition()
        self._changes = 0
        self.in_transit: list[object] = []  # messages and calls that a real socket has yet to end

    def add(self, loop: _Loop) -> None:
        self._loops.append(loop)

    def begin(self, message: object) -> None:
        with self.changing():
            self.in_transit.append(message)

    def end(self, message: object) -> None:
        with self.changing():
            self.in_transit.remove(message)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock for a change to `in_transit`, and then wake whoever waits on that."""
        with self._changed:
            yield
            self._changes += 1
            self._changed.notify_all()

    def run_until_quiet(self) -> None:
        changes = None
        while changes != self._changes:
            changes = self._changes
            for loop in self._loops:
                self._run_until_idle(loop)
            self._wait(lambda: not self.in_transit, f"the end of {self.in_transit}")

    @contextlib.contextmanager
    def shutting_down(self) -> Iterator[None]:
        """Cancel the tasks before the connector's shutdown, which would wait for their sockets."""

        def cancel() -> None:
            for task in asyncio.all_tasks():
                task.cancel()

        for loop in reversed(self._loops):
            loop.call_soon_threadsafe(cancel)
            self._run_until_idle(loop)
        loops, self._loops = self._loops, []
        self.in_transit.clear()
        yield
        for loop in loops:
            if not loop.is_running():  # as is that of a worker which failed to start
                loop.close()

    def _run_until_idle(self, loop: _Loop) -> None:
        idle = threading.Event()

        def on_idle() -> None:
            with self._changed:
                idle.set()
                self._changed.notify_all()

        loop.when_idle(on_idle)
        self._wait(idle.is_set, "an idle event loop")

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        with self._changed:
            if not self._changed.wait_for(condition, PATIENCE_SECONDS):
                raise RigError(f"Mooncake did not come to {what} in {PATIENCE_SECONDS} s")
