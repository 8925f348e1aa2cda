"""The liveness properties, for engines that have nothing more to do."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gen.rig.engine import Engine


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
    if held := len(engine.pool.references) - engine.free_blocks - len(in_use):
        holders = ", ".join(sorted(engine.held - excused)) or "no request"
        detail = f"{held} of its blocks, held for {holders}, stay out of the pool {how_long}"
        engine.journal.report(prop, f"{engine.name} scheduler", detail)
