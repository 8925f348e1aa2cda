"""Interrupts a hook that does not return, and names it."""

import contextlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1

# These may import libraries and register memory.
_SLOW_HOOKS, _SLOW_FACTOR = ("__init__", "register_kv_caches"), 6
_SIGNAL = signal.SIGUSR2  # pytest-timeout has SIGALRM.


class Hang(BaseException):
    """A hook has not returned. It is no Exception, which the connector could catch."""


def _hook(innermost: FrameType | None) -> FrameType | None:
    """The outermost call of a connector's method."""
    frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
    methods = [frame for frame in frames if frame.f_code.co_varnames[:1] == ("self",)]
    hooks = [f for f in methods if KVConnectorBase_V1 in type(f.f_locals.get("self")).__mro__]
    # The base class's get_transfer_results only passes the call on to get_finished.
    own = [f for f in hooks if f.f_globals["__name__"] != KVConnectorBase_V1.__module__]
    return own[-1] if own else None


@contextlib.contextmanager
def watching(timeout: float) -> Iterator[None]:
    main, is_over = threading.get_ident(), threading.Event()
    overdue: list[tuple[FrameType, float]] = []

    def watch() -> None:
        seen, since = None, 0.0
        while not is_over.wait(min(timeout / 4, 0.25)):
            hook = _hook(sys._current_frames().get(main))
            if hook is None or hook is not seen:
                seen, since = hook, time.monotonic()
                continue
            limit = timeout * (_SLOW_FACTOR if hook.f_code.co_name in _SLOW_HOOKS else 1)
            if time.monotonic() - since > limit:
                overdue[:] = [(hook, limit)]
                signal.pthread_kill(main, _SIGNAL)

    def interrupt(_: int, innermost: FrameType | None) -> None:
        __tracebackhide__ = True
        if overdue and _hook(innermost) is overdue[0][0]:  # Else it has just returned.
            hook, limit = overdue.pop()
            name = f"{type(hook.f_locals['self']).__name__}.{hook.f_code.co_name}"
            raise Hang(f"timeout: {name} has not returned after {limit:g} s")

    before = signal.signal(_SIGNAL, interrupt)
    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        signal.signal(_SIGNAL, before)
