"""Settles a connector whose threads run freely, by waiting for conditions that have deadlines."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from gen.rig.cluster import Cluster
from gen.rig.contract import clocks, holding, replay
from gen.rig.contract.watchdog import Hang
from gen.rig.engine import Engine
from gen.rig.journal import is_the_rigs_own
from gen.rig.monitors.bounds import Stalled, Traffic
from gen.rig.settling import Settler

if TYPE_CHECKING:
    from gen.rig.contract.transport import AnyConnector


def awaited(cluster: Cluster) -> set[str]:
    """The kinds of thing that the engines are waiting for their connectors to do."""
    kinds = set()
    for engine in cluster.engines:
        for request_id in engine.core.scheduler.requests:
            calls = engine.calls[request_id]
            if calls.is_loading:
                kinds.add("a load")
            elif calls.has_finish_begun:
                kinds.add("held blocks")
            elif calls.answers and calls.answers[-1][0] is None:
                kinds.add("a lookup")
    return kinds


def progress(cluster: Cluster) -> list[tuple[int, int]]:
    """It changes only so many times, even if a request is preempted for ever."""
    return [
        (len(engine.answers) + len(engine.computed), len(engine.core.scheduler.requests))
        for engine in cluster.engines
    ]


class ThreadedSettler(Settler):
    pauses_for_stores = (0.05, 1)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._transport = cast("AnyConnector", cluster.transport)
        self._came_to_rest = self._has_moved_clock = self._is_measuring = False
        self._names: list[str] = []  # of the test's own requests

    def judge(self) -> None:
        transport, ids = self._transport, self.ids_so_far()
        names = self._names = [
            name
            for name in self.cluster.router.routes
            if not (name.startswith("earlier-") or is_the_rigs_own(name))
        ]
        is_well = self._is_well()
        for name in names:
            transport.check_load_happened(name)
        if not (is_well and self._load_again(names)):
            return
        if kind := transport.transfers.must_hold:
            transport.transfers.are_held = holding.is_seen(transport, kind)
        if not self.journal.go_on():
            return
        self.follow_up()
        if not self.journal.go_on():
            transport.final_requests = []  # What the test did to its requests explains nothing.
            return
        if not transport.timeouts.try_to_pass():
            # What an engine knows of the other's requests may be a lease that has yet to end.
            ids = {
                engine: [each for each in ids[engine] if each in engine.prompts] for engine in ids
            }
        transport.final_requests, missed = transport.requests, list(transport.missed)
        try:
            self.judge_leaks(ids)
        except Hang as hang:
            if not self._is_measuring:
                raise
            self.journal.violations.clear()
            self.cannot_judge(f"a table could not be measured: {' '.join(str(hang).split())}")
        transport.missed, self._is_measuring = missed, False

    def judge_liveness(self) -> bool:
        is_judged = super().judge_liveness()
        if not self._has_moved_clock and "BlocksFreed" in self.journal.violations:
            del self.journal.violations["BlocksFreed"]
            self.cannot_judge("blocks stay held after a fault, and no adapter moved the clock")
            return False
        return is_judged

    def run_to_rest(self) -> None:
        """Step until all has ended, or P can only wait for the timeout of a dropped answer."""
        self._came_to_rest = self._run_until(lambda: self._left(self._transport.abandoned))
        if self._is_measuring and self._is_up and not self._came_to_rest:
            raise Stalled

    def wait_for_stores(self, more_seconds: float = 0) -> None:
        self._transport.wait_for_stores()
        clocks.sleep(more_seconds)

    def may_wait_for_timeout(self) -> bool:
        return self._came_to_rest

    def pass_timeouts(self) -> bool:
        transport = self._transport
        if not self._left(set()):
            return True
        if transport.holds_everything:
            self._has_moved_clock = True
            self.journal.excused |= {self.cluster.engines[0].names[e] for e in transport.abandoned}
            self._pass_in_turn(transport.timeouts.try_to_pass)
            return True
        self._has_moved_clock = transport.timeouts.try_to_pass()
        if not self._came_to_rest:
            self._pass_in_turn(self.let_entries_expire)
            return True

        def left() -> set[str]:
            return {"a hold's expiry"} if self._left(set()) else set()

        if transport.timeouts.can_be_tried:
            if self._run_until(left, briefly=not self._has_moved_clock):
                return True
            # If more time frees them, then the adapter had not moved the connector's clock enough.
            self.let_entries_expire()
            if not self._run_until(left, briefly=True) and self._has_moved_clock:
                return True
            transport.timeouts.take_back()
        transport.missed.append("no adapter moved the clock, so P still held blocks")
        transport.is_judged = False
        return False

    def _pass_in_turn(self, pass_timeouts: Callable[[], object]) -> None:
        """A request that queues behind a hold gets its own timeout only once that has ended."""
        cluster, before = self.cluster, None
        while self._is_up and self._left(set()) and before != (before := progress(cluster)):
            self.journal.excused |= cluster.behind_a_fault
            pass_timeouts()
            self.run_to_rest()

    def let_entries_expire(self) -> None:
        self._transport.timeouts.pass_many()
        clocks.advance(clocks.WEEK)

    def wait_for(self, left: Callable[[], set[str]], briefly: bool = False) -> None:
        """Searching the tables takes far longer than a round, so it is done only now and then."""
        searches = (kinds for _ in itertools.count() for kinds in [left()] * 8)
        self._run_until(lambda: next(searches), briefly)

    def traffic(self) -> list[Traffic]:
        """Some tables take only a request that hits, or that is aborted in a certain phase."""
        steps, self._is_measuring = list(self.journal.steps), True
        self.repeats_the_test = self._came_to_rest
        if not self._came_to_rest:  # A request that has no block is never let go.
            return []

        def repeat() -> None:
            names = replay.under_other_names(self.cluster, steps, self._names)
            self.journal.violations.clear()
            if self._is_well():
                self._load_again(names)

        return [*super().traffic(), Traffic(self.sender(repeat), at_most=0)]

    def cannot_judge(self, why: str) -> None:
        self._transport.doubts.append(why)
        self._transport.is_judged = False

    def _load_again(self, names: list[str]) -> bool:
        """With one engine each prompt is sent again, so that what was stored is checked."""
        transport, engines = self._transport, self.cluster.engines
        if len(engines) > 1:
            return True
        transport.wait_for_stores()
        # A cache may key a prompt that ends with a block by either length.
        tokens = self.cluster.setup.shape.own_tokens
        block = engines[0].worker.block_size
        lengths = [tokens] if tokens % block else [tokens, tokens + 1]
        if any(calls.sync_loads for calls in engines[0].calls.values()):
            lengths.append(block + 1)  # With one token left to compute, a CUDA graph may run.
        if self.cluster.deployment:  # Its follow-ups have the other lengths.
            lengths = [tokens]
        for name, length in itertools.product(names, lengths):
            transport.overwrite_free_blocks()
            serial = len(self.cluster.router.routes)
            transport.serve_again(name, f"later-{name}-{serial}", length)
            if not self._is_well():
                return False
        return True

    @property
    def _is_up(self) -> bool:
        return not any(engine.is_dead for engine in self.cluster.engines)

    @property
    def _has_lost_a_thread(self) -> bool:
        """Whether a fault has killed one. What that thread owed is not worth the whole timeout."""
        heard = self._transport.complaints.values()
        return self.cluster.faults.has_fired and any("a thread died" in each for each in heard)

    def _is_well(self) -> bool:
        """Whether all blocks come back, with nothing new broken so far."""
        return self.judge_liveness() and self.journal.go_on()

    def _left(self, excused: set[str]) -> set[str]:
        def is_done(engine: Engine) -> bool:
            if engine.held and engine.held <= excused:
                return not engine.is_in_step and not (engine.live and engine.free_blocks)
            return not engine.live and not engine.is_busy

        if not self.cluster.router.in_hand and all(map(is_done, self.cluster.engines)):
            return set()
        return awaited(self.cluster) or {"a request"}

    def _run_until(self, left: Callable[[], set[str]], briefly: bool = False) -> bool:
        """Returns whether nothing was left before the time was up or an engine crashed."""
        if self._transport.holds_everything:
            self._step_until_quiet()
            return self._is_up and not left()
        has_ended = self._transport.target.patience.wait(
            self._round,
            lambda: left() if self._is_up else set(),
            lambda: progress(self.cluster),
            share=0.02 if self._has_lost_a_thread else 0.1 if briefly else 1,
        )
        return has_ended and self._is_up

    def _round(self) -> None:
        """Transfers go last, so that a connector which fails to wait for one is caught."""
        self.cluster.router.release_everything()
        for engine in self.cluster.engines:
            engine.step()
        self._transport.release_everything()
