"""An engine's batches in flight, and when its workers and their devices get to each.

Without async scheduling a batch runs as it is submitted. With it the workers lag the scheduler,
and the KV writes lag the workers, by as much as the test says.
"""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gen.rig import busy_loop
from gen.rig.model import Work
from gen.rig.monitors.contents import ContentMonitor


@dataclass(eq=False)
class _Batch:
    work: list[Work]
    scheduled_at: int
    run_workers: Callable[[], Callable[[], Any]]
    take_output: Callable[[], Any] | None = None  # once it is launched


@dataclass
class Device:
    ranks: int
    is_async: bool
    contents: ContentMonitor
    check_blocks: Callable[[], None]
    on_launch: Callable[[list[Work]], None]

    def __post_init__(self) -> None:
        self.passes = 0
        self._in_flight: list[_Batch] = []
        # For each rank, the writes that its device has not come to, and the batch that they end.
        self._streams: list[deque[tuple[_Batch, Callable[[], None]]]] = [
            deque() for _ in range(self.ranks)
        ]

    @property
    def work(self) -> list[Work]:
        return [work for batch in self._in_flight for work in batch.work]

    @property
    def has_unlaunched(self) -> bool:
        return any(not batch.take_output for batch in self._in_flight)

    def submit(
        self, work: list[Work], run_workers: Callable[[], Callable[[], Any]]
    ) -> Callable[[], Any]:
        """Returns the call that waits for the batch's output."""
        self.check_blocks()
        batch = _Batch(work, self.contents.observe_scheduled(work), run_workers)
        self._in_flight.append(batch)
        if not self.is_async:
            self.launch()
        return functools.partial(self._wait_for, batch)

    def launch(self) -> None:
        """The workers take the oldest batch that they have not run."""
        batch = self._oldest_unlaunched()
        self.on_launch(batch.work)
        self.passes += bool(batch.work)
        batch.take_output = batch.run_workers()

    def enqueue(self, rank: int, queue_pass: Callable[[list[Work]], Callable[[], None]]) -> None:
        """A worker has come to its forward pass."""
        batch = self._oldest_unlaunched()
        forward = functools.partial(self._forward, batch, rank, queue_pass(batch.work))
        if not self.is_async or self.contents.runs_hooks:
            forward()
        elif batch.work:
            self._streams[rank].append((batch, forward))

    def queue_write(self, write: Callable[[], None], rank: int = 0) -> None:
        """A worker zeroes or copies blocks, on the stream that its earlier passes are on."""
        if stream := self._streams[rank]:
            stream.append((stream[-1][0], write))
        else:
            write()

    def synchronize(self, rank: int, batch: _Batch | None = None) -> None:
        """A worker waits for its stream: to its end, or for one batch."""
        stream = self._streams[rank]
        while stream and batch in (None, stream[0][0]):
            stream.popleft()[1]()

    def _oldest_unlaunched(self) -> _Batch:
        return next(batch for batch in self._in_flight if not batch.take_output)

    def _wait_for(self, batch: _Batch) -> Any:
        if self.is_async or batch.work:
            busy_loop.pause()
        while not batch.take_output:
            self.launch()
        for rank in range(self.ranks):
            self.synchronize(rank, batch)
        self._in_flight.remove(batch)
        self.contents.observe_output(batch.scheduled_at)
        return batch.take_output()

    def _forward(self, batch: _Batch, rank: int, end_pass: Callable[[], None]) -> None:
        end_pass()
        self.check_blocks()
        self.contents.forward(batch.work, rank, batch.scheduled_at)
