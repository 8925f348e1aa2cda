"""The events of a worker's half of the connector."""

from typing import Any

from gen.events import plain
from gen.events.hooks import Sink, Tap


def watch_worker(connector: Any, sink: Sink | Tap, rank: int = 0, config: Any = None) -> None:
    """From now on `sink` gets the worker's events, beginning with `start`. Each has its `rank`."""
    tap = sink if isinstance(sink, Tap) else Tap(sink)
    config = config or getattr(connector, "_vllm_config", None)
    tap.emit("start", half="worker", rank=rank, **plain.engine(config, connector))

    def done(sent: Any, received: Any, failed: Any = None) -> None:
        ids = {"received": received, "sent": sent, "failed": failed}
        # To read an iterator would use it up.
        lists = {k: sorted(v) if isinstance(v, set | list) else [] for k, v in ids.items()}
        if any(lists.values()):
            tap.emit("done", rank=rank, **lists)

    def polled(results: Any, *_: Any) -> None:
        names = ("finished_sending", "finished_recving", "failed_recving")
        done(*(getattr(results, each, None) for each in names))

    def polled_pair(answer: Any, *_: Any) -> None:
        if isinstance(answer, tuple | list) and len(answer) == 2:
            done(*answer)

    if hasattr(connector, "get_transfer_results"):
        tap.watch(connector, "get_transfer_results", after=polled)
    else:
        tap.watch(connector, "get_finished", after=polled_pair)
