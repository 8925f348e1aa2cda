"""Brings a cluster to rest, and judges the properties that can be judged only then."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from gen.rig import follow_ups
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.model import prompt_for
from gen.rig.monitors import bounds, rest, reuse, tables
from gen.rig.vllm.engine_core import MAX_NUM_SEQS

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster

# A round leaves nothing under way, so a cluster that shows no change for this many is at rest.
QUIET_ROUNDS = 5
QUIET_ROUNDS_ASYNC = 10  # There a worker hears of a step, and is heard, one round later.
MAX_ROUNDS = 1000
TIMEOUT_LEASES = 3


class Settler:
    """Settles a transport that holds back all its connector does, so it waits for no thread."""

    repeats_the_test = False  # as one kind of `traffic`
    pauses_for_stores: tuple[float, ...] = ()  # in seconds, after each of which a miss may be a hit

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.journal = cluster, cluster.journal

    def judge(self) -> None:
        self.judge_liveness()
        self.follow_up()
        if not self.journal.violations.keys() & {"BlocksFreed", "RequestEnds"}:
            self.judge_leaks(self.ids_so_far())
        if not self.cluster.deployment:
            self.judge_reuse()

    def follow_up(self) -> None:
        """Send a deployment's last requests, unless an engine is gone or something is broken."""
        cluster = self.cluster
        if cluster.deployment and self._judged() == cluster.engines and self.journal.go_on():
            follow_ups.send(cluster, cluster.deployment)
            self.judge_liveness()

    def forget_local_kv(self, engine: Engine, tokens: int | None = None) -> None:
        """Leave nothing that could pass for a load of the next so many tokens, or of a few prompts.

        A connector may read a free block until it is reused, so only requests may overwrite it.
        """
        if blocks := MAX_NUM_SEQS if tokens is None else -(-tokens // engine.block_size):
            engine.submit_fillers(blocks)
            self.run_to_rest()
        engine.evict_prefix_cache()

    def wait_for_stores(self, more_seconds: float = 0) -> None:
        """Give the connector's threads time to store what they have copied. Here none runs."""

    def judge_reuse(self) -> None:
        """This goes last, since it sends requests. What else is broken may well cost a hit."""
        if not self.journal.has_fault and self.journal.violations.keys() <= {"CleanAtRest"}:
            for engine in self._judged():
                if room := self.cluster.transport.room(engine):
                    reuse.check(self.cluster, engine, room)

    def judge_liveness(self) -> bool:
        """Returns whether the timeouts could be made to pass, without which some is not judged."""
        self.run_to_rest()
        if not self.may_wait_for_timeout():
            excused = self.journal.excused | self.cluster.behind_a_fault
            for engine in self._judged():
                rest.check_freed_without_timeout(engine, excused)
        if not self.pass_timeouts():
            return False
        for engine in self._judged():
            rest.check_everything_ended(engine)
        first = self.cluster.engines[0]
        # One that is stuck on P has just been reported.
        stranded = [
            n for n in self.cluster.router.stranded if first.request_id(n) not in first.live
        ]
        if first in self._judged() and stranded:
            detail = f"{', '.join(stranded)} never gets kv_transfer_params to take to D"
            self.journal.report("RequestEnds", "prefill scheduler", detail)
        return True

    def judge_leaks(self, ids: dict[Engine, list[str]]) -> None:
        """`ids` are those that each engine must no longer hold."""
        cluster = self.cluster

        def judged() -> dict[Engine, list[str]]:
            return {engine: ids[engine] for engine in self._judged() if engine in ids}

        def on_peers() -> list[tuple[str, str]]:
            return cluster.transport.leaks() if self._judged() else []

        def left() -> set[str]:
            return {"the peer"} if on_peers() else set()

        if not on_peers() and not tables.entries(judged()):
            return
        self.let_entries_expire()
        cluster.submit_another_request()  # A table that later traffic prunes stays bounded.
        self.run_to_rest()
        if cluster.deployment and tables.entries(judged()):
            self._reuse_every_block()
        self.wait_for(left)
        # A peer's goes first, so that one which a worker always has does not hide it.
        for component, detail in on_peers():
            self.journal.report("CleanAtRest", component, detail)
        if "CleanAtRest" not in self.journal.violations or self.journal.are_all_known():
            self._judge_tables(judged())

    def _reuse_every_block(self) -> None:
        """A full store may go on offering a finished request's blocks for as long as they last."""
        for engine, turn in itertools.product(self._judged()[-1:], range(2)):
            length = (
                engine.longest_request - 1 - bool(engine.settings.draft_tokens) * engine.block_size
            )
            engine.add(self.cluster.router.unused_name(), prompt_for(f"pool {turn}", length), None)
            self.run_to_rest()

    def _judge_tables(self, ids: dict[Engine, list[str]]) -> None:
        def left() -> set[str]:
            unknown = [e for e in tables.entries(ids) if not tables.is_bounded.get(e.place.key)]
            return {"a table"} if unknown else set()

        self.wait_for(left, briefly=True)
        # What measures them is no part of the test, and may leave requests stuck or waiting.
        self.cluster.faults.judge_recovery()
        violations, reports = dict(self.journal.violations), list(self.journal.reports)
        kept = bounds.unbounded(ids, self.traffic(), lambda: self.wait_for(left))
        self.journal.violations, self.journal.reports = violations, reports
        for each in kept:
            component, request_id, (path, *_) = each.entry
            if each.claims_a_bound:
                self.cannot_judge(f"{path} has a bound that is too large to reach")
            elif each.kills_when_full:
                self.cannot_judge(f"the engine died when {path} was made to look full")
            elif each.is_fed or not self.repeats_the_test:
                self.journal.report("CleanAtRest", component, f"{path} still names {request_id}")
            else:
                self.cannot_judge(f"{path} keeps a request, and took no other in the same steps")

    def traffic(self) -> list[bounds.Traffic]:
        """The kinds of request that may fill a table, the cheapest first."""

        def abort(count: int) -> list[str]:
            ids = [engine.submit_and_abort() for engine in self._judged() for _ in range(count)]
            self.run_to_rest()
            return ids

        return [
            bounds.Traffic(abort, bounds.MOST_ABORTED),
            bounds.Traffic(self.sender(self.cluster.submit_another_request), bounds.MOST_SERVED),
        ]

    def sender(self, submit: Callable[[], None]) -> Callable[[int], list[str]]:
        """What submits so many times, comes to rest after each, and returns the new ids."""

        def send(count: int) -> list[str]:
            first = self.cluster.engines[0]
            before = set(self.ids_so_far()[first])
            for _ in range(count):
                submit()
                self.run_to_rest()
            return [each for each in self.ids_so_far()[first] if each not in before]

        return send

    def cannot_judge(self, why: str) -> None:
        raise RigError(why)

    def let_entries_expire(self) -> None:
        """Move the clock past the life of any table's entry. Here the leases have done so."""

    def ids_so_far(self) -> dict[Engine, list[str]]:
        """For each engine, the ids of the requests on any engine, and of their transfers."""
        engines = self.cluster.engines
        ids = [request_id for engine in engines for request_id in engine.prompts]
        ids += self.cluster.router.transfer_ids.values()
        return dict.fromkeys(engines, ids)

    def run_to_rest(self) -> None:
        self._step_until_quiet()
        self.cluster.transport.check_alive()

    def may_wait_for_timeout(self) -> bool:
        """Whether blocks that are still held, now that the cluster is at rest, are excused."""
        return False

    def pass_timeouts(self) -> bool:
        """Move the clock past every timeout, and come to rest. Returns whether it could."""
        self.wait_out_leases(TIMEOUT_LEASES)
        return True

    def wait_for(self, left: Callable[[], set[str]], briefly: bool = False) -> None:
        """Give the connector's threads time to clear what is left. Here none runs by itself."""

    def wait_out_leases(self, leases: int) -> None:
        """Let leases pass since the last answer: a request that had to queue gets a whole one."""
        engines, sixths = self.cluster.engines, 0
        while sixths < 6 * leases:
            answers = [len(engine.answers_by_name) for engine in engines]
            self.journal.excused |= self.cluster.behind_a_fault
            self.cluster.tick()
            self.run_to_rest()
            is_quiet = answers == [len(engine.answers_by_name) for engine in engines]
            sixths = sixths + 1 if is_quiet else 0

    def _step_until_quiet(self) -> None:
        engines = self.cluster.engines

        def outside_view() -> object:
            of_engines = [(e.free_blocks, len(e.answers), e.device.passes) for e in engines]
            return of_engines, self.cluster.transport.progress()

        is_async = any(engine.settings.is_async for engine in engines)
        quiet, enough = 0, QUIET_ROUNDS_ASYNC if is_async else QUIET_ROUNDS
        for _ in range(MAX_ROUNDS):
            if quiet == enough or not self._judged():
                return
            before = outside_view()
            self.cluster.router.release_everything()
            self.cluster.transport.release_everything()
            if not any(engine.is_busy for engine in engines):
                return
            for engine in engines:
                engine.step()
            quiet = quiet + 1 if outside_view() == before else 0
        # Still busy: a request may preempt itself until a lease ends, and is judged then.

    def _judged(self) -> list[Engine]:
        """The engines that are judged: not a killed one, and after a crash none."""
        if any(engine.is_dead for engine in self.cluster.engines):
            return []
        return [engine for engine in self.cluster.engines if not engine.is_killed]
