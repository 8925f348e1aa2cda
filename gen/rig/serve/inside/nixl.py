"""Gives the test what the rig's NIXL network holds back: agents, handshakes and writers."""

import contextlib
import importlib
import threading
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any

from gen.rig.serve.inside import channel
from gen.rig.vllm.internals import rebind

_PACKAGE = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"


class _Event(threading.Event):
    """Only the writer thread of push mode waits for one."""

    def wait(self, timeout: float | None = None) -> bool:
        while not self.is_set():
            channel.hold("writer")
            if timeout is not None:
                break
        return self.is_set()


class _HandshakePool:
    def __init__(self, **_: Any) -> None:
        pass

    def submit(self, function: Any, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        channel.ask("handshake", future, function, args)
        return future

    def shutdown(self, **_: Any) -> None:
        pass


def install(stack: contextlib.ExitStack) -> None:
    writers = importlib.import_module(f"{_PACKAGE}.push_worker")
    real = importlib.import_module(f"{_PACKAGE}.base_worker").NixlWrapper

    def new_agent(name: str, config: Any) -> Any:
        config.enable_pthread, config.num_threads = False, 0  # Only the test makes progress.
        return channel.ask("agent", name, real(name, config))

    rebind(stack, _PACKAGE, "time", channel.clock)
    rebind(stack, _PACKAGE, "NixlWrapper", new_agent)
    rebind(stack, _PACKAGE, "ThreadPoolExecutor", _HandshakePool)
    held = SimpleNamespace(**vars(threading) | {"Event": _Event})
    rebind(stack, writers.__name__, "threading", held)
