"""The events of a worker's half of the connector."""

from typing import Any

from gen.events import nixl, plain
from gen.events.hooks import Sink, Tap

_IN_A_STEP = (
    *("handle_preemptions", "start_load_kv", "wait_for_layer_load", "save_kv_layer"),
    *("wait_for_save", "get_block_ids_with_load_errors", "finish_forward"),
    *("bind_connector_metadata", "clear_connector_metadata", "build_connector_worker_meta"),
    *("get_kv_connector_stats", "get_kv_connector_kv_cache_events"),
)


def watch_worker(connector: Any, sink: Sink | Tap, rank: int = 0, config: Any = None) -> None:
    """From now on `sink` gets the worker's events, beginning with `start`. Each has its `rank`."""
    tap = sink if isinstance(sink, Tap) else Tap(sink)
    config = config or getattr(connector, "_vllm_config", None)
    # This reads NIXL's private names, so it is only for a tap that outlives its own errors.
    puller = nixl.pull_worker(connector) if tap.on_error else None
    pulls_as = puller and plain.text(puller.engine_id)
    tap.emit("start", half="worker", rank=rank, **plain.engine(config, connector), nixl=pulls_as)

    def polled(results: Any, *_: Any) -> None:
        if any((ids := plain.results(results)).values()):
            tap.emit("done", rank=rank, **ids)

    poll = "get_transfer_results" if hasattr(connector, "get_transfer_results") else "get_finished"
    tap.watch(connector, poll, after=polled)
    tap.watch(connector, "shutdown", before=lambda *_: tap.emit("end", rank=rank))
    if tap.on_error:  # A test sees a crash for itself.
        tap.watch_for_crashes(connector, (*_IN_A_STEP, poll), rank=rank)
    if puller:
        nixl.watch_pulls(puller, tap, rank)
