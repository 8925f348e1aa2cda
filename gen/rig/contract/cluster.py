"""One engine, or a P and a D, around a connector of which the rig knows only its config.

The connector may have threads, so the rig waits for conditions, each with a deadline.
"""

import contextlib
import copy
import itertools
import os
import time
from collections.abc import Callable
from unittest import mock

from gen.rig import environment
from gen.rig.clock import Clock
from gen.rig.contract import watchdog
from gen.rig.contract.calls import Calls
from gen.rig.contract.engine import PHASES, RecordedEngine
from gen.rig.contract.router import Router
from gen.rig.contract.target import Target
from gen.rig.contract.transfers import Transfers
from gen.rig.contract.verdicts import NotExercised
from gen.rig.contract.worker import LayeredWorker
from gen.rig.journal import Journal, step
from gen.rig.monitors import rest
from gen.rig.vllm import engine_core

# A cache keeps whole blocks and a last token is always computed, so one of the model's is two here.
BLOCKS_A_PROMPT = 2
_BLOCK = LayeredWorker.block_size
_SHORT_PROMPT = _BLOCK + _BLOCK // 4
_QUICK_ROUNDS, _PAUSE_SECONDS = 8, 0.002


class AnyConnector(contextlib.ExitStack):
    name = "cluster"

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.journal, self._target, self._clock = Journal(), target, Clock()
        self.engines: list[RecordedEngine] = []
        self.missed: list[str] = []  # where the test meant to act, and could not
        self.adapter, self.transfers = target.new_adapter(), Transfers(self)
        self._wanted: dict[str, str] = {}
        self._warmed: set[str] = set()
        self._serial = itertools.count(1)
        self.callback(self.adapter.close)
        self.enter_context(watchdog.watching(target.timeout))

    @property
    def requests(self) -> list[Calls]:
        for engine in self.engines:
            for request_id in engine.contents.wronged:
                engine.calls[request_id].has_wrong_kv = True
        return [calls for engine in self.engines for calls in engine.calls.values()]

    @step
    def start(
        self, *, pair: bool = False, loads: str = "async", room: int = 1, decode_tokens: int = 1
    ) -> None:
        """`room` is in prompts. With two tokens to decode, the second needs another block."""
        if not pair and self._target.config["kv_role"] != "kv_both":
            raise NotExercised("one engine stores and loads only with the kv_role kv_both")
        engine_core.patch(self, self._clock)
        self._loads = loads
        if pair:
            self.prefill = self._add("prefill", "kv_producer", loads, room)
            self.decode = self._add("decode", "kv_consumer", loads, room)
        else:
            self.engine = self._add("engine", "kv_both", loads, room)
        self._length = BLOCKS_A_PROMPT * _BLOCK if decode_tokens > 1 else _SHORT_PROMPT
        self.router = Router(self, self._length, decode_tokens)

    def _add(self, name: str, role: str, loads: str, room: int) -> RecordedEngine:
        config = copy.deepcopy(self._target.config)
        if config["kv_role"] != "kv_both":
            config["kv_role"] = role
        if config.get("engine_id"):
            config["engine_id"] += f"-{name}"
        if "kv_port" not in config or self.engines:  # P and D are on one host.
            config["kv_port"] = environment.free_port()
        port = {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(environment.free_port())}
        self.enter_context(mock.patch.dict(os.environ, port))
        self.adapter.configure(config, loads)
        settings = engine_core.EngineSettings(config, room * BLOCKS_A_PROMPT, worker=LayeredWorker)
        engine = RecordedEngine(name, settings, self._clock, self.journal)
        self.engines.append(engine)
        self.callback(engine.close)
        self.journal.after_step.append(engine.check_blocks)
        self.adapter.attach(engine.core.scheduler.connector, engine.worker.connector)
        return engine

    @step
    def warm_up(self, name: str) -> None:
        """An earlier client sent the beginning of this request's prompt."""
        self._warmed.add(name)
        self.router.send(f"earlier-{name}", name, _SHORT_PROMPT)
        self._run_to_rest()
        self._overwrite_free_blocks()

    @step
    def catch_up(self, /, **phases: str) -> None:
        """Step until each request has come at least that far. It may never, so not for long."""
        self._wanted = phases

        def behind() -> list[str]:
            return [n for n, p in phases.items() if PHASES.index(self._phase(n)) < PHASES.index(p)]

        def half_step() -> None:
            for name in behind():
                if PHASES.index(phases[name]) > PHASES.index("loading"):
                    self.transfers.finish(name)
            for engine in self.engines:
                if behind():
                    (engine.end_step if engine.is_in_pass else engine.schedule)()

        self._repeat(half_step, lambda: not behind(), self._target.timeout / 10)

    def note_phase(self, name: str) -> None:
        if (wanted := self._wanted.get(name)) not in (None, phase := self._phase(name)):
            self.missed.append(f"{name} was to be aborted when {wanted}, and was {phase}")

    @step
    def pass_timeouts(self) -> None:
        """Only if no request still needs a hold: how long those last is not the contract's."""
        if any(engine.live for engine in self.engines) or self.router.in_hand:
            return
        if not self._pass_timeouts():
            self.missed.append("no adapter moved the clock")

    @step
    def settle(self) -> None:
        """Let everything end, load back what was stored, and raise for what was broken."""
        __tracebackhide__ = True
        request_ids = [each for engine in self.engines for each in engine.prompts]
        is_well = self._judge_rest()
        names = [each for each in self.router.places if not each.startswith("earlier-")]
        for name in names:
            self._note_load(name)
        # A cache may key a prompt that ends with a block by either length.
        lengths = [self._length, self._length + 1][: 1 + (self._length % _BLOCK == 0)]
        for name, length in itertools.product(names, lengths):
            if is_well and len(self.engines) == 1:
                self._overwrite_free_blocks()
                self.router.send(f"later-{name}-{length}", name, length)
                is_well = self._judge_rest()
        if is_well:
            self._check_clean(request_ids)
        self.journal.raise_violations()

    def _note_load(self, name: str) -> None:
        calls = self.router.calls_of(name)
        is_hit = calls.first_block is not None and (name in self._warmed or calls.is_handed_off)
        if is_hit and not (calls.sync_loads if self._loads == "sync" else calls.async_loads):
            self.missed.append(f"{name} was to have a load that is {self._loads}")

    def _phase(self, name: str) -> str:
        return self.router.places[name].phase_of(name)

    def _repeat(self, act: Callable[[], None], until: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        for number in itertools.count():
            if any(engine.is_dead for engine in self.engines):
                break
            if until():
                return True
            if number > _QUICK_ROUNDS:  # What needs no thread must not depend on the machine.
                if number > 4 * _QUICK_ROUNDS and time.monotonic() > deadline:
                    break
                time.sleep(_PAUSE_SECONDS)
            act()
        return False

    def _round(self) -> None:
        """Transfers go last, so that a connector which fails to wait for one is caught."""
        for name in self.router.in_hand:
            self.router.hand_off(name)
        for engine in self.engines:
            engine.step()
        self.transfers.finish_all()

    def _held(self, engine: RecordedEngine) -> set[str]:
        return engine.block_tables.keys() - engine.live

    def _run_to_rest(self, has_timed_out: bool = False) -> bool:
        """Or until P can only wait for the timeout of a hand-off that was abandoned."""

        def is_at_rest(engine: RecordedEngine) -> bool:
            held = self._held(engine)
            if held and held <= self.router.abandoned and not has_timed_out:
                return not engine.is_in_pass and not (engine.live and engine.free_blocks)
            return not engine.live and not engine.is_busy

        def is_over() -> bool:
            return not self.router.in_hand and all(map(is_at_rest, self.engines))

        return self._repeat(self._round, is_over, self._target.timeout)

    def _pass_timeouts(self) -> bool:
        has_passed = self.adapter.pass_timeouts()
        for request_id in self.router.abandoned & self._held(self.engines[0]):
            self.engines[0].calls[request_id].has_outlived_timeouts |= has_passed
        return has_passed

    def _judge_rest(self) -> bool:
        """Whether all blocks are back, and all is well so far."""
        is_at_rest = self._run_to_rest()
        if any(engine.is_dead for engine in self.engines):
            return False
        if not is_at_rest:
            for engine in self.engines:
                rest.check_freed_without_timeout(engine)
        if not any(engine.live or self._held(engine) for engine in self.engines):
            return not self.journal.violations
        if self._pass_timeouts():
            self._run_to_rest(has_timed_out=True)
        elif is_at_rest:
            self.missed.append("no adapter moved the clock, so P still holds blocks")
            return False
        for engine in self.engines:
            if not engine.is_dead:
                rest.check_everything_ended(engine)
        return not self.journal.violations

    def _overwrite_free_blocks(self) -> None:
        """Else what a request left in its blocks could pass for a load."""
        self.engines[0].submit_other_traffic()
        self._run_to_rest()

    def _check_clean(self, request_ids: list[str]) -> None:
        has_timed_out = self._pass_timeouts()

        def ids_for(engine: RecordedEngine) -> list[str]:
            """What it knows of the other engine's requests may be a lease that has yet to end."""
            return [each for each in request_ids if has_timed_out or each in engine.prompts]

        def leaks() -> list[tuple[str, str]]:
            locks = self.adapter.count_locks()
            found = [leak for each in self.engines for leak in rest.leaks([each], ids_for(each))]
            return [("peer", f"it still has {locks} locks or jobs")] * bool(locks) + found

        if not leaks():
            return
        name = f"extra{next(self._serial)}"  # A table that later traffic prunes stays bounded.
        self.router.send(name, name, self._length)
        self._run_to_rest()
        for engine in self.engines:
            rest.measure_tables(engine, ids_for(engine), self._run_to_rest)
        if not self._repeat(self._round, lambda: not leaks(), self._target.timeout):
            for component, detail in leaks():
                self.journal.report("CleanAtRest", component, detail)
