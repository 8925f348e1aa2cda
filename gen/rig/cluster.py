"""What a generated test drives: some engines, the world around them, and one clock."""

import abc
import contextlib
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from gen.rig.clock import Clock
from gen.rig.engine import Engine
from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import Journal, View, is_the_rigs_own, step
from gen.rig.monitors import rest
from gen.rig.vllm import engine_core

# The world has missed its deadline once it has held things up for half a lease in all.
PATIENCE_SIXTHS = 3
# A round leaves nothing under way, so a cluster that shows no change for this many is at rest.
QUIET_ROUNDS = 5
QUIET_ROUNDS_ASYNC = 10  # There a worker hears of a step, and is heard, one round later.
MAX_ROUNDS = 1000
TIMEOUT_LEASES = 3


class Cluster(contextlib.ExitStack):
    """A connector's adapter subclasses this, and adds a `start` step that builds the engines."""

    name = "cluster"
    windows: ClassVar[Mapping[str, Callable[[Any], bool]]]

    def __init__(self) -> None:
        super().__init__()
        self.journal, self.clock = Journal(), Clock()
        self.engines: list[Engine] = []
        self._stalled_sixths = 0

    @property
    @abc.abstractmethod
    def lease_seconds(self) -> float:
        """The protocol's timeout."""

    @abc.abstractmethod
    def is_holding_up(self) -> bool:
        """Whether something outside the engines is making a request wait."""

    @abc.abstractmethod
    def release_everything(self) -> None:
        """Let all that is held back happen, and return once it has."""

    @abc.abstractmethod
    def submit_another_request(self) -> None:
        """One that goes the whole way, under a name that no test uses."""

    def check_world(self) -> None:
        """Judge what lies outside the engines, after every timeout has passed."""

    def peer_leaks(self) -> list[tuple[str, str]]:
        """What a peer still holds for the test's requests, as components and details."""
        return []

    def view(self) -> View:
        """What can be seen from outside, without the entries whose value is falsy."""
        shown = [e for e in self.engines if not (e.is_killed or is_the_rigs_own(e.name))]
        return {key: value for each in shown for key, value in each.view().items() if value}

    def add_engine(self, name: str, settings: engine_core.EngineSettings) -> Engine:
        if not self.engines:
            engine_core.patch(self, self.clock)
        self.engines.append(Engine(name, settings, self.clock, self.journal))
        self.callback(self.engines[-1].close)
        self.journal.after_step.append(self.engines[-1].check_blocks)
        return self.engines[-1]

    @step
    def wait(self, *, lease_sixths: int) -> None:
        """Let time pass. A busy loop keeps turning, unless it is in a forward pass."""
        if lease_sixths < 0:
            raise RigError(f"time cannot go back: lease_sixths is {lease_sixths}")
        for _ in range(lease_sixths):
            for engine in self.engines:
                engine.keep_turning()
            if self.is_holding_up() or any(engine.is_held for engine in self.engines):
                self._stalled_sixths += 1
            self.journal.has_fault |= self._stalled_sixths >= PATIENCE_SIXTHS
            self.tick()

    def tick(self) -> None:
        self.clock.now += self.lease_seconds / 6

    def assert_window(self, name: str) -> None:
        """Show that the events have come in the order that the test is about."""
        __tracebackhide__ = True
        if name not in self.windows:
            raise RigError(f"the rig has no window {name!r}; it has: {', '.join(self.windows)}")
        if not self.windows[name](self):
            raise WindowMissed(f"{name} was not reached by: {'; '.join(self.journal.steps)}")

    @step
    def settle(self) -> None:
        """Let everything end, first with the clock stopped, and raise for what was broken."""
        __tracebackhide__ = True
        if not self.engines:
            raise RigError("the test never called cluster.start()")
        self.run_to_rest()
        for engine in self._judged():
            rest.check_freed_without_timeout(engine)
        self.wait_out_leases(TIMEOUT_LEASES)
        for engine in self._judged():
            rest.check_everything_ended(engine)
        if self._judged():
            self.check_world()
        if not self.journal.violations.keys() & {"BlocksFreed", "RequestEnds"}:
            self._check_clean()
        self.journal.raise_violations()

    def wait_out_leases(self, leases: int) -> None:
        """Counted from the last answer, since a request that had to queue gets a whole lease."""
        sixths = 0
        while sixths < 6 * leases:
            answers = [len(engine.answers_by_name) for engine in self.engines]
            self.tick()
            self.run_to_rest()
            is_quiet = answers == [len(engine.answers_by_name) for engine in self.engines]
            sixths = sixths + 1 if is_quiet else 0

    def run_to_rest(self) -> None:
        def outside_view() -> object:
            return [(e.free_blocks, len(e.answers), e.device.passes) for e in self.engines]

        is_async = any(engine.settings.is_async for engine in self.engines)
        quiet, enough = 0, QUIET_ROUNDS_ASYNC if is_async else QUIET_ROUNDS
        for _ in range(MAX_ROUNDS):
            if quiet == enough or not self._judged():
                return
            before = outside_view()
            self.release_everything()
            if not any(engine.is_busy for engine in self.engines):
                return
            for engine in self.engines:
                engine.step()
            quiet = quiet + 1 if outside_view() == before else 0
        # Still busy: a request may preempt itself until a lease ends. `settle` judges it then.

    def _judged(self) -> list[Engine]:
        """After a crash, nothing else is expected to end."""
        if any(engine.is_dead for engine in self.engines):
            return []
        return [engine for engine in self.engines if not engine.is_killed]

    def _check_clean(self) -> None:
        request_ids = [each for engine in self.engines for each in engine.prompts]

        def leaks() -> list[tuple[str, str]]:
            found = rest.leaks(self._judged(), request_ids)
            # The journal keeps one leak, and a worker that always has one must not hide a peer's.
            return (self.peer_leaks() if self._judged() else []) + found

        if leaks():
            self.submit_another_request()  # A table that later traffic prunes stays bounded.
            self.run_to_rest()
            on_peers = self.peer_leaks() if self._judged() else []
            for engine in self._judged():
                rest.measure_tables(engine, request_ids, self.run_to_rest)
            for component, detail in on_peers + rest.leaks(self._judged(), request_ids):
                self.journal.report("CleanAtRest", component, detail)
