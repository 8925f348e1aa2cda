"""Ends the connector's threads and closes its sockets. It has no shutdown of its own."""

import contextlib
import threading
from types import ModuleType
from typing import Any

from gen.rig.errors import RigError
from gen.rig.vllm.internals import rebind

PATIENCE_SECONDS = 20
_POLL_MILLISECONDS = 20


class Stopped(BaseException):
    """The only way out of the threads' loops, which catch every Exception."""


class _Listener:
    """P's real socket, with a receive that can be interrupted."""

    def __init__(self, real: Any, closing: threading.Event) -> None:
        self._real, self._closing = real, closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def recv_multipart(self) -> Any:
        while not self._real.poll(_POLL_MILLISECONDS):
            if self._closing.is_set():
                raise Stopped
        return self._real.recv_multipart()


def end_with(stack: contextlib.ExitStack, module: ModuleType) -> None:
    closing = threading.Event()
    threads: list[threading.Thread] = []
    contexts: list[Any] = []
    make_zmq_socket = module.make_zmq_socket

    def make_socket(*, ctx: Any, bind: bool, **keywords: Any) -> Any:
        socket = make_zmq_socket(ctx=ctx, bind=bind, **keywords)
        contexts.append(ctx)
        return _Listener(socket, closing) if bind else socket

    def stoppable(real: Any) -> type:
        def start(thread: threading.Thread) -> None:
            real.start(thread)
            threads.append(thread)

        def run(thread: threading.Thread) -> None:
            with contextlib.suppress(Stopped):
                real.run(thread)

        # The leak monitor does not look into classes from the rig's modules.
        members = {"__module__": real.__module__, "start": start, "run": run}
        return type(real.__name__, (real,), members)

    def close() -> None:
        closing.set()
        for thread in threads:
            thread.join(PATIENCE_SECONDS)
            if thread.is_alive():
                raise RigError(f"{thread.name} did not stop in {PATIENCE_SECONDS} s")
        for context in contexts:
            context.destroy(linger=0)

    rebind(stack, module.__name__, "make_zmq_socket", make_socket)
    for name in ("KVCacheRecvingThread", "KVCacheSendingThread"):
        rebind(stack, module.__name__, name, stoppable(getattr(module, name)))
    stack.callback(close)
