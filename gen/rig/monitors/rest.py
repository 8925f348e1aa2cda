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
    owners = list(engine.block_owners.values())
    in_use = sum(owner in engine.live for owner in owners)
    if held := engine.settings.blocks - engine.free_blocks - in_use:
        holders = ", ".join(sorted(set(owners) - engine.live)) or "no request"
        detail = f"{held} of its blocks, held for {holders}, stay out of the pool {how_long}"
        engine.journal.report(prop, f"{engine.name} scheduler", detail)


def leaks(engine: Engine, request_ids: Collection[str]) -> list[tuple[str, str]]:
    """Each half of the connector that still names one of the requests, and where."""
    halves = {"scheduler": engine.core.scheduler.connector, "worker": engine.worker.connector}
    return [
        (f"{engine.name} {half}", f"{path} still names {request_id}")
        for half, connector in halves.items()
        for request_id, path in sorted(find_ids(connector, request_ids).items())
    ]
