"""On a GPU, makes the contract's connector lose each race between CUDA streams that it has left.

A pass stays queued until the step's hooks have run, so a save that does not wait for it stores old
KV. While a load is awaited the connector's own streams stand still, so a pass that does not wait
for them attends to old KV. Either is an order that a busy GPU can produce.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from gen.rig import gpu
from gen.rig.contract.contents import LayerMonitor
from gen.rig.contract.patience import let_threads_run
from gen.rig.engine import Engine
from gen.rig.model import LayerCache, Work
from gen.rig.monitors.calls import watch

# What a connector loses each time that it rightly waits. A hook that takes longer goes unseen.
PATIENCE_SECONDS = 0.02


class ConnectorStreams:
    """The streams that the connectors of one test have made."""

    def __init__(self, engines: list[Engine]) -> None:
        self._engines = engines
        self._made: dict[int, Any] = {}  # torch hands one out again after a while.
        self._gate: gpu.Gate | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with gpu.watching_new_streams(self._add):
            try:
                yield
            finally:
                self.release()

    def hold(self) -> None:
        """They stand still until `release`, or until the next call is overdue."""
        if self._gate and not self._gate.is_open:
            self._gate.open_in(PATIENCE_SECONDS)
            return
        self.release()
        self._gate = gate = gpu.Gate(PATIENCE_SECONDS)
        for stream in self._streams():
            gate.stop(stream)

    def release(self) -> None:
        gate, self._gate = self._gate, None
        if gate:
            gate.open()

    def synchronize(self) -> None:
        for stream in self._streams():
            stream.synchronize()

    def _add(self, stream: Any) -> None:
        self._made[stream.cuda_stream] = stream
        if gate := self._gate:
            gate.stop(stream)

    def _streams(self) -> Iterator[Any]:
        for stream in list(self._made.values()):
            if not any(w.stream.is_same_as(stream) for e in self._engines for w in e.workers):
                yield stream


@dataclass
class _Pass:
    batch: list[Work]
    scheduled_at: int
    before: list[Any]  # each layer, as its own writes found it
    read: list[Any]  # and as the pass read it: attention reads its own writes, and a state does not


class StreamMonitor(LayerMonitor):
    """Queues each layer between its hooks, as a model does, and judges it when the step ends."""

    def __init__(
        self,
        engine: Engine,
        streams: ConnectorStreams,
        is_held: Callable[[list[Work]], bool],
        while_held: Callable[[list[Work]], None],
    ) -> None:
        super().__init__(engine)
        self._streams, self._is_held, self._while_held = streams, is_held, while_held
        self._pass: _Pass | None = None
        for worker in engine.workers:
            watch(worker, "run", before=self._begin, after=functools.partial(self._end, worker))
            # The rig zeroes and copies blocks from outside the stream, which may wait for a save.
            watch(worker, "queue_write", before=lambda _, worker=worker: worker.stream.drain())

    def forward(self, batch: list[Work], rank: int, scheduled_at: int) -> None:
        if not self._is_held(batch):
            super().forward(batch, rank, scheduled_at)
            return
        worker, cache = self._engine.workers[rank], self._caches[rank]
        self._pass = held = _Pass(batch, scheduled_at, [], [])

        def queue(number: int) -> None:
            layer = cache.layers[number]
            held.before.append(worker.stream.copy_of(layer.by_block))
            worker.stream.hold(cache.layer_writes(batch, layer), PATIENCE_SECONDS)
            read = held.before[-1] if layer.is_state else worker.stream.copy_of(layer.by_block)
            held.read.append(read)

        worker.run_layers(queue)

    def _begin(self, *_: Any) -> None:
        self._pass = None
        if self.loads.are_awaited:  # Only then, since it also delays a save that is too early.
            self._streams.hold()

    def _end(self, worker: Any, *_: Any) -> None:
        """A real worker, too, gives no output until its stream has come to the end of the pass."""
        if held := self._pass:
            self._while_held(held.batch)
            let_threads_run()
        worker.stream.drain()
        if not held:
            return
        layers, rank = worker.cache.layers, worker.rank
        with _seen_as(layers, held.before):
            self.loads.look()
        with _seen_as(layers, held.read):
            for number in range(len(layers)):
                self._judge_layer(held.batch, rank, held.scheduled_at, number)
        self._end_pass(held.batch, rank)


@contextlib.contextmanager
def _seen_as(layers: list[LayerCache], copies: list[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for layer, copy in zip(layers, copies, strict=True):
            stack.enter_context(mock.patch.object(layer, "by_block", copy))
        yield
