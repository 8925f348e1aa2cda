"""Records an engine of the rig as the observer records a server."""

import time
from typing import Any

from gen.events.hooks import Event, Sink, Tap
from gen.events.scheduler import watch_scheduler
from gen.events.worker import watch_worker
from gen.rig.clock import Clock


def record_events(core: Any, clock: Clock, observe: Sink) -> list[Event]:
    """The list to which the events of its scheduler and workers go, as well as to `observe`."""
    events: list[Event] = []

    def sink(event: Event) -> None:
        events.append(event)
        observe(event)

    # The rig's clock stands still between two waits, so the real one gives the order.
    tap = Tap(sink, lambda: round(clock.now * 1e9) + time.monotonic_ns())
    watch_scheduler(core.scheduler, tap)
    for worker in core.model_executor.workers:
        if worker.connector is not None:
            watch_worker(worker.connector, tap, worker.rank, core.vllm_config)
    return events
