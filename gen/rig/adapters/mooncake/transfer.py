"""The real TransferEngine, and P's pool of sending threads, whose writes wait for the test."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gen.rig.errors import RigError
from gen.rig.model import KVCache
from gen.rig.vllm.executor import LAYERS
from gen.rig.vllm.internals import rebind

# Stopping an engine takes a second, so the next cluster takes over the last one's.
_SPARE: list[Any] = []


class Write(Future[Any]):
    """A job of the sending threads. It happens when the test says, or when P waits for it."""

    def __init__(self, job: functools.partial[Any], on_wait: Callable[["Write"], None]) -> None:
        super().__init__()
        self.job, self._on_wait = job, on_wait
        self.sources: list[set[str]] = []  # for each layer, the requests whose blocks it was given

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            self._on_wait(self)
        return super().result()

    def reads(self, cache: KVCache, layer: int, block: int) -> bool:
        if self.job.func.__name__ == "_send_batch":  # It works out the addresses as it runs.
            _, tasks, _ = self.job.args
            return any(t.kv_cache_name == LAYERS[layer] and block in t.block_ids[0] for t in tasks)
        _, sources, _, sizes = self.job.args
        address = cache.tensors[layer][block].data_ptr()
        return any(0 <= address - int(a) < int(n) for a, n in zip(sources, sizes, strict=True))


class Transfers:
    """It is also the connector's ThreadPoolExecutor, and runs each job on the test's thread."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        module: Any,
        on_submit: Callable[[Write], None],
        on_wait: Callable[[Write], None],
    ) -> None:
        if hasattr(module, "_load_transfer_engine"):
            self.new_engine = module._load_transfer_engine()
            rebind(stack, module.__name__, "_load_transfer_engine", lambda: self._wrap_engine)
        else:
            self.new_engine = module.TransferEngine
            rebind(stack, module.__name__, "TransferEngine", self._wrap_engine)
        if self.new_engine is None:
            raise RigError("cannot import mooncake.engine; `python -m gen.matrix` installs it")
        self.stack, self._on_submit, self._on_wait = stack, on_submit, on_wait
        self.writes: list[Write] = []
        self.is_failing = False
        rebind(stack, module.__name__, "ThreadPoolExecutor", lambda **_: self)

    def submit(self, send: Any, *args: Any) -> Write:
        self.writes.append(Write(functools.partial(send, *args), self._on_wait))
        self._on_submit(self.writes[-1])
        return self.writes[-1]

    def shutdown(self, wait: bool) -> None:
        self.writes.clear()

    def end(self, write: Write, fails: bool) -> None:
        self.writes.remove(write)
        self.is_failing = fails
        try:
            write.set_result(write.job())
        except RigError:
            raise
        except Exception as error:  # A thread pool hands it to whoever asks for the result.
            write.set_exception(error)

    def _wrap_engine(self) -> "_Engine":
        return _Engine(self)


class _Engine:
    """Wraps a real engine. It forwards nothing else, so no write can escape being held back."""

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
