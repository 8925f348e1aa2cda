"""The real TransferEngine, and P's pool of sending threads, whose writes wait for the test."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from gen.rig.errors import RigError
from gen.rig.vllm.internals import rebind

# Stopping an engine takes a second, so the next cluster takes over the last one's.
_SPARE: list[Any] = []


@dataclass
class Write:
    sources: list[range]  # addresses in P's cache
    send: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)


class Transfers:
    """It is also the connector's ThreadPoolExecutor, and runs each job on the test's thread."""

    def __init__(self, stack: contextlib.ExitStack, module: Any) -> None:
        if module.TransferEngine is None:
            raise RigError("cannot import mooncake.engine; `python -m gen.matrix` installs it")
        self.stack, self.new_engine = stack, module.TransferEngine
        self.writes: list[Write] = []
        self.is_failing = False
        rebind(stack, module.__name__, "TransferEngine", lambda: _Engine(self))
        rebind(stack, module.__name__, "ThreadPoolExecutor", lambda **_: self)

    def submit(
        self, send: Any, session: str, sources: Any, targets: Any, sizes: Any
    ) -> Future[Any]:
        spans = [range(int(a), int(a) + int(n)) for a, n in zip(sources, sizes, strict=True)]
        self.writes.append(Write(spans, functools.partial(send, session, sources, targets, sizes)))
        return self.writes[-1].future

    def shutdown(self, wait: bool) -> None:
        self.writes.clear()

    def end(self, write: Write, fails: bool) -> None:
        self.writes.remove(write)
        self.is_failing = fails
        write.future.set_result(write.send())


class _Engine:
    """Only the calls that the connector makes, so that every write is held back."""

    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers

    def initialize(self, *args: Any) -> int:
        if not _SPARE:
            if status := (engine := self._transfers.new_engine()).initialize(*args):
                return int(status)
            _SPARE.append(engine)
        self._real = _SPARE.pop()
        self._transfers.stack.callback(_SPARE.append, self._real)
        return 0

    def get_rpc_port(self) -> Any:
        return self._real.get_rpc_port()

    def batch_register_memory(self, addresses: list[int], sizes: list[int]) -> Any:
        self._transfers.stack.callback(self._real.batch_unregister_memory, addresses)
        return self._real.batch_register_memory(addresses, sizes)

    def batch_transfer_sync_write(self, *args: Any) -> int:
        if self._transfers.is_failing:
            return -1
        if status := self._real.batch_transfer_sync_write(*args):
            raise RigError(f"Mooncake's transfer engine failed a write, with status {status}")
        return 0
