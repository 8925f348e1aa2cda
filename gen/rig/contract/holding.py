"""Sees whether an adapter really holds transfers back.

A transfer that is only slow looks held. So one is first timed with nothing in its way, and the
next must outlast that several times over, and then end when it is released.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gen.rig.contract import clocks
from gen.rig.contract.patience import let_threads_run
from gen.rig.monitors.calls import Mark

if TYPE_CHECKING:
    from gen.rig.contract.transport import AnyConnector

_FACTOR, _LEAST_SECONDS, _STEPS = 3, 0.03, 8


def is_seen(transport: AnyConnector, kind: str) -> bool:
    """`kind` is "loads" or "saves". The cluster has one engine, and is at rest."""
    if not transport.adapter.overrides("release"):
        return False
    return _holds_loads(transport) if kind == "loads" else _holds_saves(transport)


def _holds_loads(transport: AnyConnector) -> bool:
    transport.warm_up("timed")
    seconds = _time(transport, "timed")
    transport.overwrite_free_blocks()
    transport.cluster.router.submit("held", prompt="timed")
    _step_without_releasing(transport, seconds)
    calls = transport.calls_of("held")
    was_held = calls.is_loading and not calls.landed
    transport.cluster.run_to_rest()
    return was_held and calls.landed > 0


def _holds_saves(transport: AnyConnector) -> bool:
    engine = transport.cluster.engine
    seconds = _time(transport, "timed") + transport.target.habits.store_seconds
    transport.cluster.router.submit("held")
    _step_without_releasing(transport, seconds)
    transport.monitors[engine].loads.mark(engine.request_id("held"), Mark.RELEASED)
    transport.cluster.run_to_rest()
    transport.wait_for_stores()
    transport.overwrite_free_blocks()
    transport.cluster.router.submit("reader", prompt="held")
    transport.cluster.run_to_rest()
    return Mark.RELEASED in transport.calls_of("reader").marks


def _time(transport: AnyConnector, name: str) -> float:
    began = clocks.monotonic()
    transport.cluster.router.submit(name)
    transport.cluster.run_to_rest()
    return clocks.monotonic() - began


def _step_without_releasing(transport: AnyConnector, usual_seconds: float) -> None:
    for _ in range(_STEPS):
        transport.cluster.engine.step()
        let_threads_run()
        clocks.sleep((_FACTOR * usual_seconds + _LEAST_SECONDS) / _STEPS)
    transport.cluster.engine.check_blocks()
