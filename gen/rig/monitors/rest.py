"""The liveness properties and CleanAtRest, for engines that have nothing more to do."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from gen.rig.monitors.leaks import find_ids

if TYPE_CHECKING:
    from gen.rig.engine import Engine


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
        holders = ", ".join(sorted(tables.keys() - engine.live)) or "no request"
        detail = f"{held} of its blocks, held for {holders}, stay out of the pool {how_long}"
        engine.journal.report(prop, f"{engine.name} scheduler", detail)


def leaks(engines: list[Engine], request_ids: Collection[str]) -> list[tuple[str, str]]:
    """Each part that still names one of the requests, and where.

    vLLM's own come first, so that a leak which a connector always has does not hide theirs.
    """
    parts: list[tuple[str, object]] = []
    halves: list[tuple[str, object]] = []
    for engine in engines:
        aggregator = getattr(engine.core.model_executor, "kv_output_aggregator", None)
        parts.append((f"{engine.name} scheduler", engine.core.scheduler))
        parts.append((f"{engine.name} worker", aggregator))
        halves.append((f"{engine.name} scheduler", engine.core.scheduler.connector))
        halves += [(f"{engine.name} worker", worker.connector) for worker in engine.workers]
    connectors = [connector for _, connector in halves]
    return [
        (component, f"{path} still names {request_id}")
        for component, part in parts + halves
        for request_id, path in sorted(find_ids(part, request_ids, skip=connectors).items())
    ]
