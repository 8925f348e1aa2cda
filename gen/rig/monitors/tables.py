"""The entries that an engine's tables still have for some requests."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from gen.rig.monitors.leaks import Key, Place, find

if TYPE_CHECKING:
    from gen.rig.engine import Engine

# Filling one takes a second or more, so a process remembers the outcome.
is_bounded: dict[Key, bool] = {}


class Entry(NamedTuple):
    component: str
    request_id: str
    place: Place

    @property
    def table(self) -> tuple[str, Key]:
        return self.component, self.place.key


def entries(ids: Mapping[Engine, Collection[str]]) -> list[Entry]:
    """vLLM's own come first, so that a leak which a connector always has does not hide theirs."""
    parts: list[tuple[Engine, str, object]] = []
    halves: list[tuple[Engine, str, object]] = []
    for engine in ids:
        aggregator = getattr(engine.core.model_executor, "kv_output_aggregator", None)
        parts += [(engine, "scheduler", engine.core.scheduler), (engine, "worker", aggregator)]
        halves.append((engine, "scheduler", engine.core.scheduler.connector))
        halves += [(engine, "worker", worker.connector) for worker in engine.workers]
    connectors = [connector for *_, connector in halves]
    bounded = {key for key, has_bound in is_bounded.items() if has_bound}
    return [
        Entry(f"{engine.name} {half}", request_id, place)
        for engine, half, part in parts + halves
        for request_id, place in find(part, ids[engine], connectors, bounded)
    ]
