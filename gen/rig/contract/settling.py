"""Settles a connector whose threads run freely, by waiting for conditions that have deadlines."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.settling import Settler

if TYPE_CHECKING:
    from gen.rig.contract.transport import AnyConnector

_QUICK_ROUNDS, _PAUSE_SECONDS = 8, 0.002


def repeat(
    cluster: Cluster, act: Callable[[], None], until: Callable[[], bool], seconds: float
) -> bool:
    """Returns whether the condition came true before the time was up or an engine crashed."""
    deadline = time.monotonic() + seconds
    for number in itertools.count():
        if any(engine.is_dead for engine in cluster.engines):
            break
        if until():
            return True
        if number > _QUICK_ROUNDS:  # What needs no thread must not depend on the machine.
            if number > 4 * _QUICK_ROUNDS and time.monotonic() > deadline:
                break
            time.sleep(_PAUSE_SECONDS)
        act()
    return False


class ThreadedSettler(Settler):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._transport = cast("AnyConnector", cluster.transport)
        self._came_to_rest = False

    def judge(self) -> None:
        """With one engine each prompt is also sent again, so that what was stored is checked."""
        transport, engines = self._transport, self.cluster.engines
        is_well, ids = self._is_well(), self.ids_so_far()
        names = [name for name in self.cluster.router.routes if not name.startswith("earlier-")]
        for name in names:
            transport.check_load_happened(name)
        # A cache may key a prompt that ends with a block by either length.
        tokens = self.cluster.deployment.shape.own_tokens
        lengths = [tokens] if tokens % engines[0].worker.block_size else [tokens, tokens + 1]
        for name, length in itertools.product(names, lengths):
            if is_well and len(engines) == 1:
                transport.overwrite_free_blocks()
                transport.serve_again(name, f"later-{name}-{length}", length)
                is_well = self._is_well()
        if not is_well:
            return
        if not transport.try_to_pass_timeouts():
            # What an engine knows of the other's requests may be a lease that has yet to end.
            ids = {
                engine: [each for each in ids[engine] if each in engine.prompts] for engine in ids
            }
        self.judge_leaks(ids)

    def run_to_rest(self) -> None:
        """Step until all has ended, or P can only wait for the timeout of a dropped answer."""
        self._came_to_rest = self._run_until(lambda: self._is_at_rest(self._transport.abandoned))

    def may_wait_for_timeout(self) -> bool:
        return self._came_to_rest

    def pass_timeouts(self) -> bool:
        if not any(engine.live or engine.held for engine in self.cluster.engines):
            return True
        if self._transport.try_to_pass_timeouts():
            self._run_until(lambda: self._is_at_rest(set()))
        elif self._came_to_rest:
            self._transport.missed.append("no adapter moved the clock, so P still holds blocks")
            return False
        return True

    def wait_for(self, condition: Callable[[], bool]) -> None:
        self._run_until(condition)

    def _is_well(self) -> bool:
        """Whether all blocks come back, with nothing broken so far."""
        return self.judge_liveness() and not self.journal.violations

    def _is_at_rest(self, excused: set[str]) -> bool:
        def is_done(engine: Engine) -> bool:
            if engine.held and engine.held <= excused:
                return not engine.is_in_step and not (engine.live and engine.free_blocks)
            return not engine.live and not engine.is_busy

        return not self.cluster.router.in_hand and all(map(is_done, self.cluster.engines))

    def _run_until(self, condition: Callable[[], bool]) -> bool:
        return repeat(self.cluster, self._round, condition, self._transport.target.timeout)

    def _round(self) -> None:
        """Transfers go last, so that a connector which fails to wait for one is caught."""
        self.cluster.router.release_everything()
        for engine in self.cluster.engines:
            engine.step()
        self._transport.release_everything()
