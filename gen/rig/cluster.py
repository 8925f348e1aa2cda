"""One P, one D, their router, their network and their clock: what a generated test drives."""

import contextlib
import itertools

from gen.rig.adapters import vllm_core
from gen.rig.adapters.nixl import NixlNetwork
from gen.rig.clock import Clock
from gen.rig.engine import Engine
from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import Journal, step
from gen.rig.monitors import rest
from gen.rig.router import Router
from gen.rig.windows import WINDOWS

# The world has missed its deadline once it has held things up for half a lease in all.
PATIENCE_SIXTHS = 3
# Nothing is timed here, so a cluster that shows no change for this many rounds is at rest.
QUIET_ROUNDS = 5
MAX_ROUNDS = 1000
TIMEOUT_LEASES = 3


class Cluster(contextlib.ExitStack):
    name = "cluster"

    def __init__(self) -> None:
        super().__init__()
        self.journal, self.clock = Journal(), Clock()
        self._stalled_sixths = 0
        self._serial = itertools.count(1)

    @step
    def start(
        self,
        *,
        prefill_blocks: int = 1,
        decode_blocks: int = 1,
        chunks: int = 1,
        failure_policy: str = "fail",
    ) -> None:
        if chunks > 1 and max(prefill_blocks, decode_blocks) > 1:
            raise RigError("chunks come from the token budget, so they need pools of one block")
        vllm_core.patch(self, self.clock)
        self.network = NixlNetwork(self, self.clock, self.journal)

        def start_engine(name: str, role: str, blocks: int) -> Engine:
            transfer = self.network.kv_transfer_config(role, failure_policy)
            settings = vllm_core.EngineSettings(transfer, blocks, chunks)
            engine = Engine(name, settings, self.clock, self.journal)
            self.callback(engine.close)
            return engine

        self.prefill = start_engine("prefill", "kv_producer", prefill_blocks)
        self.decode = start_engine("decode", "kv_consumer", decode_blocks)
        self.engines = (self.prefill, self.decode)
        self.router = Router(self.prefill, self.decode)
        self.network.reader_blocks = len(self.decode.worker.cache.tensors[0])
        self.network.request_in_block = self._request_in_block

    @step
    def warm_up(self) -> None:
        """Serve one request, long ago, so that D has met P."""
        self._serve_another_request()
        self._wait_out_leases(1)

    @step
    def wait(self, *, lease_sixths: int) -> None:
        """Let time pass. A busy loop keeps turning, unless it is in a forward pass."""
        for _ in range(lease_sixths):
            for engine in self.engines:
                if not engine.batch:
                    engine.step()
            in_forward_pass = any(engine.batch for engine in self.engines)
            if in_forward_pass or self.router.in_hand or self.network.is_holding_up:
                self._stalled_sixths += 1
            self.journal.has_fault |= self._stalled_sixths >= PATIENCE_SIXTHS
            self.clock.now += self.network.lease_seconds / 6

    def assert_window(self, name: str) -> None:
        """Show that the events have come in the order that the test is about."""
        __tracebackhide__ = True
        if name not in WINDOWS:
            raise RigError(f"the rig has no window {name!r}; it has: {', '.join(WINDOWS)}")
        if not WINDOWS[name](self):
            raise WindowMissed(f"{name} was not reached by: {'; '.join(self.journal.steps)}")

    @step
    def settle(self) -> None:
        """Let everything end, first with the clock stopped, and raise for what was broken."""
        __tracebackhide__ = True
        self._run_to_rest()
        for engine in self._judged():
            rest.check_freed_without_timeout(engine)
        self._wait_out_leases(TIMEOUT_LEASES)
        for engine in self._judged():
            rest.check_everything_ended(engine)
        if not self.journal.violations.keys() & {"BlocksFreed", "RequestEnds"}:
            self._check_clean()
        self.journal.raise_violations()

    def _judged(self) -> tuple[Engine, ...]:
        """After a crash, nothing else is expected to end."""
        return () if any(engine.is_dead for engine in self.engines) else self.engines

    def _check_clean(self) -> None:
        request_ids = [each for engine in self.engines for each in engine.prompts]
        if any(rest.leaks(engine, request_ids) for engine in self._judged()):
            self._serve_another_request()  # A table that later traffic prunes stays bounded.
            for engine in self._judged():
                rest.check_clean(engine, request_ids)

    def _serve_another_request(self) -> None:
        self.router.submit(f"extra{next(self._serial)}")
        self._run_to_rest()

    def _wait_out_leases(self, leases: int) -> None:
        for _ in range(6 * leases):
            self.clock.now += self.network.lease_seconds / 6
            self._run_to_rest()

    def _run_to_rest(self) -> None:
        def outside_view() -> object:
            return [(e.free_blocks, len(e.answers), e.forward_passes) for e in self.engines]

        quiet = 0
        for _ in range(MAX_ROUNDS):
            if not self._judged():
                return
            before = outside_view()
            for name in self.router.in_hand:
                self.router.hand_off(name)
            self.network.release_everything()
            for engine in self.engines:
                engine.step()
            quiet = quiet + 1 if outside_view() == before else 0
            if quiet == QUIET_ROUNDS:
                return

    def _request_in_block(self, block: int) -> str | None:
        owner = self.decode.block_owners.get(block)
        return next((n for n in self.router.routes if self.decode.request_id(n) == owner), None)
