"""The real TransferEngine, and the pools of threads that write or read with it, whose jobs wait."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gen.rig.errors import RigError
from gen.rig.model import KVCache
from gen.rig.monitors.crashes import injected
from gen.rig.vllm.internals import rebind

# Stopping an engine takes a second, so the next cluster takes over the last one's.
_SPARE: list[Any] = []


class Write(Future[Any]):
    """A job that moves KV to D. It happens when the test says, or when P waits for it."""

    def __init__(self, job: functools.partial[Any], on_wait: Callable[["Write"], None]) -> None:
        super().__init__()
        self.job, self._on_wait = job, on_wait
        self.sources: list[set[str]] = []  # for each layer, the requests whose blocks it was given

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            self._on_wait(self)
        return super().result()

    def blocks(self, cache: KVCache, layer: int, is_read: bool) -> set[int]:
        """Those that it takes from this layer of one of P's ranks. A read is D's job."""
        its = cache.layers[layer]
        if self.job.func.__name__ == "_send_batch":  # It works out the addresses as it runs.
            tasks = (each for each in self.job.args[1] if each.kv_cache_name == its.layer.name)
            return {block for task in tasks for group in task.block_ids for block in group}
        *_, local, remote, sizes = self.job.args
        first, stride = its.by_block.data_ptr(), its.by_block.stride(0) * its.tensor.element_size()
        starts = [int(each) - first for each in (remote if is_read else local)]
        return {
            block
            for start, size in zip(starts, sizes, strict=True)
            if 0 <= start < cache.blocks * stride
            for block in range(start // stride, (start + int(size) - 1) // stride + 1)
        }


class Transfers:
    """It is also the connector's ThreadPoolExecutor, and runs each job on the test's thread."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        modules: list[Any],
        strike: Callable[[str, Write], str | None],
        on_submit: Callable[[Write], None],
        on_wait: Callable[[Write], None],
    ) -> None:
        module = modules[0]
        if hasattr(module, "_load_transfer_engine"):
            self.new_engine = module._load_transfer_engine()
            rebind(stack, module.__name__, "_load_transfer_engine", lambda: self._wrap_engine)
        else:
            self.new_engine = module.TransferEngine
            rebind(stack, module.__name__, "TransferEngine", self._wrap_engine)
        if self.new_engine is None:
            raise RigError("cannot import mooncake.engine; `make test` installs it")
        self.stack, self._on_submit, self._on_wait = stack, on_submit, on_wait
        self.writes: list[Write] = []
        self._strike, self._is_failing = strike, False
        for module in modules:
            rebind(stack, module.__name__, "ThreadPoolExecutor", lambda **_: self)

    def submit(self, send: Any, *args: Any) -> Write:
        self.writes.append(Write(functools.partial(send, *args), self._on_wait))
        self._on_submit(self.writes[-1])
        return self.writes[-1]

    def shutdown(self, wait: bool) -> None:
        self.writes.clear()

    def end(self, write: Write, fails: bool) -> None:
        self.writes.remove(write)
        self._running, self._is_failing = write, fails
        try:
            write.set_result(write.job())
        except RigError:
            raise
        except Exception as error:  # A thread pool hands it to whoever asks for the result.
            write.set_exception(error)

    def transfer(self, engine: Any, call: str, *args: Any) -> int:
        how = "fails" if self._is_failing else self._strike(call, self._running)
        if how == "raises":
            raise injected(RuntimeError("Mooncake's transfer engine raised"))
        return -1 if how else int(getattr(engine, call)(*args))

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

    def get_engine(self) -> Any:
        return self._real.get_engine()

    def batch_transfer_sync_write(self, *args: Any) -> int:
        return self._transfers.transfer(self._real, "batch_transfer_sync_write", *args)

    def batch_transfer_sync_read(self, *args: Any) -> int:
        return self._transfers.transfer(self._real, "batch_transfer_sync_read", *args)
