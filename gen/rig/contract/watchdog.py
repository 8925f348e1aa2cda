"""Interrupts a call that does not return, and names it. Failing that, it ends the process."""

import contextlib
import faulthandler
import functools
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType

from gen.rig import causes
from gen.rig.contract.adapter import Adapter
from gen.rig.contract.clocks import monotonic

SLOW_FACTOR = 6  # for a start, which may import libraries and register memory
GRACE_SECONDS = 5  # before the process is ended, since a busy machine can stall it too
_TICK_SECONDS = 0.05
_SIGNAL = signal.SIGUSR2  # pytest-timeout has SIGALRM.


class Hang(BaseException):
    """A call has not returned. It is no Exception, which the connector could catch."""

    is_the_adapters = False


@dataclass(frozen=True)
class _Call:
    frame: FrameType
    name: str
    is_the_adapters: bool = False


def _call(innermost: FrameType | None) -> _Call | None:
    """The outermost call of a connector's method, or else of an adapter's or of a finalizer."""
    others = []
    for frame, _ in causes.stack(innermost):
        code = frame.f_code
        # The base class's get_transfer_results only passes the call on to get_finished.
        if code.co_varnames[:1] != ("self",) or _module(frame) == causes.BASE_MODULE:
            continue
        connector, adapter = _owners(code, _module(frame))
        if connector:
            return _Call(frame, f"{connector}.{code.co_name}")
        if adapter:
            others.append(_Call(frame, f"{adapter}.{code.co_name}", is_the_adapters=True))
        elif code.co_name == "__del__":
            others.append(_Call(frame, code.co_qualname.rpartition("<locals>.")[2]))
    return others[0] if others else None


@functools.cache
def _owners(code: CodeType, module: str) -> tuple[str | None, str | None]:
    """The connector's class that has this method, and the adapter's.

    `self` would say, but to read the locals of a frame that another thread runs can crash Python.
    """

    def has_it(kind: type) -> bool:
        if (kind.__module__, f"{kind.__qualname__}.{code.co_name}") == (module, code.co_qualname):
            return True
        methods = [each for each in [*vars(kind).values()] if isinstance(each, FunctionType)]
        return any(each.__code__ is code for each in methods)  # It may have been assigned.

    def owner(kinds: Iterable[type]) -> str | None:
        bases = {base for kind in kinds for base in kind.__mro__}
        return next((each.__name__ for each in filter(has_it, bases)), None)

    return owner(causes.connectors()), owner([Adapter, *causes.subclasses(Adapter)])


class Watchdog:
    """One for a run, since a line that has hung once is not given the whole timeout again."""

    def __init__(self, timeout: float, last_words: int = 2) -> None:
        """`last_words` is the file descriptor that is told why the process is ended."""
        self.hangs: list[str] = []  # Python only prints what a finalizer raises.
        self._timeout, self._last_words, self._is_watching = timeout, last_words, False
        self._stderr: int | None = None  # if it may end the process
        self._start: _Call | None = None
        self._whole: _Call | None = None
        self._hung_at: set[str] = set()
        self._longest = 0.0  # of the calls that returned
        self._overdue: list[tuple[FrameType, Hang]] = []

    @contextlib.contextmanager
    def watching(self, may_exit: bool = False) -> Iterator[None]:
        """An inner use adds nothing. With `may_exit`, use it where stderr is not captured."""
        if self._is_watching:
            yield
            return
        self._is_watching, self._stderr = True, os.dup(self._last_words) if may_exit else None
        is_over, before = threading.Lock(), signal.signal(_SIGNAL, self._interrupt)
        thread = threading.Thread(target=self._watch, args=(threading.get_ident(), is_over))
        thread.daemon = True
        try:
            with is_over:
                self._arm()
                thread.start()
                yield
        finally:
            thread.join()
            signal.signal(_SIGNAL, before)
            if self._stderr is not None:
                faulthandler.cancel_dump_traceback_later()
                os.close(self._stderr)
            self._is_watching, self._stderr = False, None

    @contextlib.contextmanager
    def starting(self, what: str | None = None) -> Iterator[None]:
        """Calls get longer in here. With `what`, all of it is one call of that name."""
        before, self._start = self._start, _Call(sys._getframe(), what or "")
        self._arm()
        try:
            yield
        finally:
            self._start = before

    @contextlib.contextmanager
    def timing(self, what: str) -> Iterator[None]:
        """All that is in here is one call of that name."""
        self._whole = _Call(sys._getframe(), what)
        try:
            yield
        finally:
            self._whole = None

    @property
    def _limit(self) -> float:
        if not self._start:
            return self._timeout
        return self._timeout * SLOW_FACTOR + GRACE_SECONDS * bool(self._start.name)

    def _current(self, innermost: FrameType | None) -> _Call | None:
        start = self._start
        return start if start and start.name else self._whole or _call(innermost)

    def _arm(self) -> None:
        """Native code that keeps the GIL stops the watching thread too, but not faulthandler's."""
        if self._stderr is not None:
            seconds = self._limit + GRACE_SECONDS
            faulthandler.dump_traceback_later(seconds, exit=True, file=self._stderr)

    def _watch(self, main: int, is_over: threading.Lock) -> None:
        seen, since, waited = None, 0.0, 0.0
        is_signalled = False
        while not is_over.acquire(timeout=_TICK_SECONDS):
            self._arm()
            now = monotonic()
            with causes.current_frames() as frames:
                call = self._current(frames.get(main))
                may_hang = self._hung_at or now - since > self._limit
                where = _where(frames.get(main)) if may_hang and call and call.frame is seen else ""
                del frames  # They would keep what the threads have let go of.
            if not call or call.frame is not seen:
                if not (is_signalled or self._start):
                    self._longest = max(self._longest, waited)
                seen, since, waited, is_signalled = call and call.frame, now, 0.0, False
                continue
            waited = now - since
            limit = min(self._limit, 2 * self._longest) if where in self._hung_at else self._limit
            if waited <= limit:
                continue
            text = f"timeout: {call.name} has not returned after {self._limit:g} s\nin {where}"
            again = ["that was earlier in the run, and it hangs there again"] * (
                limit < self._limit
            )
            hang = Hang("\n".join(["; ".join([text, *causes.where_threads_are()]), *again]))
            hang.is_the_adapters = call.is_the_adapters
            is_signalled = True
            if self._stderr is not None and waited > self._limit + GRACE_SECONDS:
                os.write(self._stderr, f"\nkvspec: {hang}\nIt cannot be interrupted.\n".encode())
                os._exit(1)
            self._overdue[:] = [(call.frame, hang)]
            signal.pthread_kill(main, _SIGNAL)

    def _interrupt(self, _: int, innermost: FrameType | None) -> None:
        __tracebackhide__ = True
        call = self._current(innermost)
        if self._overdue and call and call.frame is self._overdue[0][0]:  # Else it has returned.
            hang = self._overdue.pop()[1]
            self._hung_at.add(_where(innermost))
            if any(frame.f_code.co_name == "__del__" for frame, _ in causes.stack(innermost)):
                self.hangs.append(" ".join(str(hang).splitlines()[:2]))
            raise hang


def _where(innermost: FrameType | None) -> str:
    """The connector's own line, or else the last one outside the rig and the standard library."""
    frames = causes.stack(innermost)
    call = _call(innermost)
    if call:
        frames = frames[[frame for frame, _ in frames].index(call.frame) :]
    outside = [
        (frame, line)
        for frame, line in frames
        if (module := _module(frame)).partition(".")[0] not in sys.stdlib_module_names
        and not module.startswith("gen.rig")
    ]
    own = call and causes.own_line_of(frames)
    return own or (causes.place(*outside[-1]) if outside else "the rig")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
