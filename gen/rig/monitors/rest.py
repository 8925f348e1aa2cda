"""The liveness properties and CleanAtRest, for engines that have nothing more to do."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from gen.rig.monitors.leaks import find_ids

if TYPE_CHECKING:
    from gen.rig.engine import Engine

LARGEST_BOUND = 4096  # A table that keeps more requests than this counts as a leak.
_BATCH = 256
# By a table's path. Filling one takes a second or more, so a process remembers the outcome.
is_bounded: dict[str, bool] = {}


def check_freed_without_timeout(engine: Engine, excused_names: set[str]) -> None:
    excused = {each for each in engine.held if engine.names[each] in excused_names}
    _check_freed(engine, "FreedWithoutTimeout", "until a timeout", excused)


def check_everything_ended(engine: Engine) -> None:
    _check_freed(engine, "BlocksFreed", "after every timeout has passed", set())
    if live := sorted(engine.live):
        detail = f"{', '.join(live)} neither finishes nor fails"
        engine.journal.report("RequestEnds", f"{engine.name} scheduler", detail)


def _check_freed(engine: Engine, prop: str, how_long: str, excused: set[str]) -> None:
    tables = engine.block_tables
    in_use = {block for owner in engine.live | excused for block in tables.get(owner, ())}
    if held := engine.settings.blocks - engine.free_blocks - len(in_use):
        holders = ", ".join(sorted(engine.held - excused)) or "no request"
        detail = f"{held} of its blocks, held for {holders}, stay out of the pool {how_long}"
        engine.journal.report(prop, f"{engine.name} scheduler", detail)


def is_clean(ids: Mapping[Engine, Collection[str]]) -> bool:
    return not _holders(ids)


def needs_pruning(ids: Mapping[Engine, Collection[str]]) -> bool:
    """Whether a table with no known bound still names one of its engine's ids."""
    return not all(is_bounded.get(path) for _, path, _ in _holders(ids))


def leaks(
    ids: Mapping[Engine, Collection[str]], run: Callable[[], object]
) -> list[tuple[str, str]]:
    """Each component that names one of its engine's ids, and does not evict it from a full table.

    `run` brings the engines to rest.
    """
    before = _holders(ids)
    for engine in ids:
        _fill_tables(engine, ids[engine], run)
    # What only the aborts have cleared would pile up where no client leaves.
    unbounded = [
        (component, path, id_) for component, path, id_ in before if not is_bounded.get(path)
    ]
    return [
        (component, f"{path} still names {request_id}")
        for component, path, request_id in unbounded + _holders(ids)
    ]


def _fill_tables(engine: Engine, request_ids: Collection[str], run: Callable[[], object]) -> None:
    """Send later requests until the tables that take them in have evicted these.

    A table has a bound if it evicts the first of the later ones too.
    """

    def tables(ids: Collection[str]) -> set[str]:
        return {path for _, path, _ in _holders({engine: ids})}

    def send(count: int) -> list[str]:
        ids = [engine.submit_and_abort() for _ in range(count)]
        run()
        return ids

    def suspects() -> set[str]:
        return {path for path in tables(request_ids) if is_bounded.get(path, True)}

    if not suspects():
        return
    violations = dict(engine.journal.violations)  # This traffic is no part of the test.
    growing, first = suspects(), send(1)
    growing &= tables(first)
    for _ in range(LARGEST_BOUND // _BATCH if growing else 0):
        growing |= suspects() & tables(first)  # One table may hand its ids on to another.
        if not growing & tables([*first, *request_ids]):
            break
        send(_BATCH)
    if growing and not engine.is_dead:
        remaining = tables(first)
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
        for request_id, path in find_ids(part, ids[engine], connectors, bounded)
    ]
