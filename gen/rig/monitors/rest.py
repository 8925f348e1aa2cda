"""The liveness properties and CleanAtRest, for engines that have nothing more to do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from gen.rig.monitors.leaks import find_ids

if TYPE_CHECKING:
    from gen.rig.engine import Engine

LARGEST_BOUND = 4096  # A table that keeps more requests than this counts as a leak.
_BATCH = 256
# By a table's path. Filling one takes a second or more, so a process measures each only once.
is_bounded: dict[str, bool] = {}


def check_freed_without_timeout(engine: Engine) -> None:
    if not engine.journal.has_fault:
        _check_freed(engine, "FreedWithoutTimeout", "until a timeout")


def check_everything_ended(engine: Engine) -> None:
    _check_freed(engine, "BlocksFreed", "after every timeout has passed")
    if live := sorted(engine.live):
        detail = f"{', '.join(live)} neither finishes nor fails"
        engine.journal.report("RequestEnds", f"{engine.name} scheduler", detail)


def _check_freed(engine: Engine, prop: str, how_long: str) -> None:
    tables = engine.block_tables
    in_use = {block for owner in engine.live for block in tables.get(owner, ())}
    if held := engine.settings.blocks - engine.free_blocks - len(in_use):
        holders = ", ".join(sorted(engine.held)) or "no request"
        detail = f"{held} of its blocks, held for {holders}, stay out of the pool {how_long}"
        engine.journal.report(prop, f"{engine.name} scheduler", detail)


def leaks(ids: Mapping[Engine, Collection[str]]) -> list[tuple[str, str]]:
    """Each component that still names one of its engine's ids in a table with no known bound."""
    return [
        (component, f"{path} still names {request_id}")
        for component, path, request_id in _holders(ids)
    ]


def measure_tables(engine: Engine, request_ids: Collection[str], run: Callable[[], object]) -> None:
    """Find out which of the tables that still name these requests have a bound.

    A table has one if it takes in later requests, and evicts these to make room for them. `run`
    brings the engine to rest.
    """

    def tables(ids: Collection[str]) -> set[str]:
        return {path for _, path, _ in _holders({engine: ids})}

    def send(count: int) -> list[str]:
        ids = [engine.submit_and_abort() for _ in range(count)]
        run()
        return ids

    if not (suspects := tables(request_ids) - is_bounded.keys()):
        return
    violations = dict(engine.journal.violations)  # This traffic is no part of the test.
    growing = suspects & tables(send(1))
    for _ in range(LARGEST_BOUND // _BATCH):
        if growing & tables(request_ids):
            send(_BATCH)
    remaining = tables(request_ids)
    if not engine.is_dead:
        is_bounded.update({path: path not in remaining for path in growing})
    engine.journal.violations = violations


def _holders(ids: Mapping[Engine, Collection[str]]) -> list[tuple[str, str, str]]:
    """As components, paths and ids.

    vLLM's own come first, so that a leak which a connector always has does not hide theirs.
    """
    parts: list[tuple[Engine, str, object]] = []
    halves: list[tuple[Engine, str, object]] = []
    for engine in ids:
        aggregator = getattr(engine.core.model_executor, "kv_output_aggregator", None)
        parts += [(engine, "scheduler", engine.core.scheduler), (engine, "worker", aggregator)]
        halves.append((engine, "scheduler", engine.core.scheduler.connector))
        halves += [(engine, "worker", worker.connector) for worker in engine.workers]
    connectors = [connector for *_, connector in halves]
    bounded = {path for path, has_bound in is_bounded.items() if has_bound}
    return [
        (f"{engine.name} {half}", path, request_id)
        for engine, half, part in parts + halves
        for request_id, path in sorted(find_ids(part, ids[engine], connectors, bounded).items())
    ]
