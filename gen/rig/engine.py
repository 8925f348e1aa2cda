"""Drives one real EngineCore in place of its busy loop, and can stop it inside a forward pass."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from gen.rig import model
from gen.rig.busy_loop import BusyLoop
from gen.rig.clock import Clock
from gen.rig.device import Device
from gen.rig.errors import RigError
from gen.rig.events import record_events
from gen.rig.journal import Journal, View, is_the_rigs_own, step
from gen.rig.model import Work
from gen.rig.monitors.contents import ContentMonitor
from gen.rig.monitors.crashes import CrashMonitor
from gen.rig.monitors.pool import Pool
from gen.rig.monitors.reports import ReportMonitor, to_journal
from gen.rig.prompts import NO_KEYS, ExtraKeys
from gen.rig.vllm import engine_core, frontend
from gen.rig.vllm.api_server import ApiServer


class Engine:
    def __init__(
        self, name: str, settings: engine_core.EngineSettings, clock: Clock, journal: Journal
    ) -> None:
        self.name, self.journal, self._clock, self.settings = name, journal, clock, settings
        # What can be seen from outside, by request id.
        self.names: dict[str, str] = {}
        self.prompts: dict[str, list[int]] = {}  # as the model sees them, with images and adapter
        self.max_tokens: dict[str, int] = {}
        self.params: dict[str, dict[str, Any] | None] = {}
        self.aborted: set[str] = set()
        self.allocated: set[str] = set()  # has had a block
        self.computed: set[str] = set()  # has been in a forward pass
        self.answers: dict[str, Any] = {}
        self.answers_by_name: dict[str, Any] = {}  # These outlive the reuse of an id.
        self.answered_at: dict[str, float] = {}  # by name
        self.pass_began_at = 0.0
        self.is_killed = False
        self.on_kill: list[Callable[[], None]] = []
        self._ids: dict[str, str] = {}
        self._inputs: deque[engine_core.Input] = deque()
        self._loop = BusyLoop(self._run_step)
        self._turn_began_at = 0.0
        self._serial = itertools.count(1)
        self._start()
        self.worker = self.workers[0]
        self._reports = ReportMonitor(to_journal(name, journal, self.names), self._signal)
        self.events = self._record_events()
        self.calls = self._reports.calls  # to its connector, by request id
        self._crashes = CrashMonitor(name, journal)

    @property
    def is_dead(self) -> bool:
        return self._crashes.has_crashed

    @property
    def is_busy(self) -> bool:
        """Whether `step` would do anything."""
        return self._is_up and (self.is_in_step or self._has_work() or self._needs_traffic)

    @property
    def is_in_step(self) -> bool:
        """Whether the busy loop is waiting for a batch's output."""
        return self._loop.is_in_turn

    @property
    def is_held(self) -> bool:
        """Whether the test has stopped it in a step, or with tokens in flight."""
        return self.is_in_step or bool(self.batch)

    @property
    def live(self) -> set[str]:
        return self.prompts.keys() - self.answers.keys() - self.aborted

    @property
    def known(self) -> set[str]:
        """The requests that the scheduler has, finished or not."""
        return set(engine_core.statuses(self.core))

    @property
    def held(self) -> set[str]:
        """The requests that are over, and whose blocks have not been freed."""
        return self.block_tables.keys() - self.live

    @property
    def adds_id_suffix(self) -> bool:
        """Whether it adds a random suffix to the id that a client gives."""
        return frontend.ADDS_ID_SUFFIX and not self.settings.shares_request_ids

    @property
    def received(self) -> set[str]:
        """The requests whose load has been reported."""
        return {request_id for request_id, calls in self.calls.items() if calls.received}

    @property
    def batch(self) -> list[Work]:
        """The work of the forward passes in flight."""
        return self.device.work

    @property
    def block_tables(self) -> dict[str, list[int]]:
        return engine_core.block_tables(self.core)

    @property
    def pool(self) -> Pool:
        return engine_core.pool(self.core)

    @property
    def block_owners(self) -> dict[int, str]:
        """The request that has each block. For a shared block, any one of them."""
        return {block: owner for owner, blocks in self.block_tables.items() for block in blocks}

    @property
    def block_size(self) -> int:
        """The tokens after which every cache group has a block's end."""
        return self.settings.block_size

    @property
    def longest_request(self) -> int:
        """In tokens, with its answer."""
        return int(self.core.scheduler.max_model_len)

    @property
    def longest_prompt(self) -> int:
        return self.settings.blocks * int(self.worker.block_size)

    @property
    def free_blocks(self) -> int:
        return engine_core.free_blocks(self.core)

    def with_status(self, *statuses: str) -> set[str]:
        """The names of the requests that `view` shows with one of these."""
        known = engine_core.statuses(self.core)
        return {self.names[each] for each, status in known.items() if status in statuses}

    def view(self) -> View:
        view: View = {"free_blocks": self.free_blocks, "in_step": self.is_in_step}
        tables = self.block_tables
        for request_id, status in engine_core.statuses(self.core).items():
            if not is_the_rigs_own(name := self.names[request_id]):
                view |= {name: status, f"{name}.blocks": len(tables.get(request_id, ()))}
        return {f"{self.name}.{key}": value for key, value in view.items()}

    def request_id(self, name: str) -> str:
        """The id that the engine knows it by, once it has been added."""
        return self._ids.get(name) or self.external_id(name)

    def external_id(self, name: str) -> str:
        """The id that this client gives. A search for one client's id finds no other's.

        Where the engine adds no suffix, its name keeps P's id apart from D's.
        """
        is_plain = self.adds_id_suffix or self.settings.shares_request_ids
        return f"<{name}>" if is_plain else f"<{name}@{self.name}>"

    def add(
        self,
        name: str,
        prompt: list[int],
        params: dict[str, Any] | None,
        max_tokens: int = 1,
        client_id: str | None = None,
        stops: bool = False,
        children: Sequence[str] = (),
        keys: ExtraKeys = NO_KEYS,
        streams: bool = False,
    ) -> None:
        """`children` names the requests that the API server makes of one with n > 1.

        Whether it `streams` matters only to a real API server.
        """
        if len(prompt) > self.longest_prompt:
            raise RigError(f"the prompt of {name!r} does not fit in the pool of {self.name}")
        external_id = self.external_id(client_id or name)
        if keys.image:
            frontend.allow_images(self.core.scheduler)
        request = frontend.new_request(
            external_id, prompt, params, max_tokens, self._clock.now, stops, keys
        )
        if self.adds_id_suffix:
            request = frontend.with_request_id(request, name)
        requests = frontend.children_of(request, len(children)) if children else [request]
        for known_as, each in zip(children or [name], requests, strict=True):
            if self.adds_id_suffix:
                shown = self.journal.descriptions.get(known_as, known_as)
                self.journal.stable_ids[each.request_id] = f"<{shown}@{self.name}>"
            self._add(known_as, each, params)

    def add_prompts(
        self,
        prompts: dict[str, list[int]],
        params: dict[str, Any] | None,
        max_tokens: int,
        client_id: str,
        stops: bool,
        keys: ExtraKeys,
        streams: bool,
    ) -> None:
        """The completions API makes a request of each prompt, and gives each the parameters."""
        for index, (name, prompt) in enumerate(prompts.items()):
            own_params = params and frontend.params_of_prompt(params, index)
            self.add(name, prompt, own_params, max_tokens, f"{client_id}-{index}", stops, keys=keys)

    def reject(self, name: str, params: dict[str, Any], client_id: str | None = None) -> None:
        """The API server turns the request down, and notifies the engine if the release can."""
        for request in frontend.rejection(self.external_id(client_id or name), params):
            self._add(name, request, params)
            self.aborted.add(request.request_id)

    @step
    def abort(self, name: str) -> None:
        """Put an abort in the aborts queue and the input queue, as EngineCoreProc's thread does."""
        request_id = self.request_id(name)
        if request_id not in self.prompts:
            raise RigError(f"{self.name} has never had a request {name!r}")
        self.aborted.add(request_id)
        self._send_abort(request_id)

    @step
    def preempt(self) -> None:
        """Preempt every running request, by the call that resets the prefix cache."""
        resets = self.settings.resets_connector
        self._send(engine_core.UTILITY, lambda: engine_core.preempt_all(self.core, resets))

    def sleep_and_wake_up(self) -> None:
        """Its KV cache is discarded, and registered with the connector anew. It must be idle."""
        self._send(engine_core.UTILITY, self.core.sleep)
        self.erase_free_blocks()
        self._send(engine_core.UTILITY, self.core.wake_up)

    @step
    def kill(self) -> None:
        self.is_killed = True
        self.journal.record_fault(self.names.values())
        for callback in self.on_kill:
            callback()

    @step
    def submit_other_traffic(self, count: int | None = None, max_tokens: int = 1) -> None:
        """Submit requests with no KV transfer: by default, a one-step one for each free block."""
        length = model.PROMPT_TOKENS // self.settings.chunks
        if max_tokens > 1:
            length = self.worker.block_size - 1  # It soon needs another block.
        for _ in range(self.free_blocks if count is None else count):
            name = f"other{next(self._serial)}"
            self.add(name, model.prompt_for(name, length), None, max_tokens)

    def submit_fillers(self, count: int) -> None:
        """Submit requests that overwrite the pool's next blocks in one step, and fill none."""
        count = min(count, self.free_blocks)
        for _ in range(count):
            length = min(self.worker.block_size - 2, self.settings.token_budget // count)
            name = f"other{next(self._serial)}"
            self.add(name, model.prompt_for(name, max(1, length)), None)

    def submit_and_abort(self) -> str:
        """Add a request whose client leaves at once, which needs no block. Returns its id."""
        name = f"other{next(self._serial)}"
        self.add(name, model.prompt_for(name), None)
        self.abort(name)
        return self.request_id(name)

    @step
    def schedule(self) -> None:
        """Turn the busy loop until it waits for a batch's output, or to the end of the turn."""
        if self.is_in_step or not self._is_up:
            return
        if self._needs_traffic:
            self.submit_and_abort()
        if self._is_up and self._has_work():
            self._turn_began_at = self._clock.now
            self._resume()

    @step
    def launch(self) -> None:
        """The workers take the oldest batch that they have not run. No KV is touched yet."""
        if self._is_up and self.device.has_unlaunched:
            with self._crashes.watching():
                self.device.launch()

    @step
    def take_inputs(self) -> None:
        """With worker processes, a step that waits takes new requests and aborts for a second."""
        waited = self._clock.now - self._turn_began_at
        if self.is_in_step and self._is_up and waited < engine_core.INPUT_SPIN_SECONDS:
            with self._crashes.watching():
                self._take_inputs_in_step()

    @step
    def poll(self) -> None:
        """Worker processes that are in no call look for finished transfers, if any are pending."""
        if self._is_up and (self.settings.is_async or not self.is_in_step):
            with self._crashes.watching():
                self._poll_workers()

    @step
    def begin_step(self) -> None:
        if not self.settings.is_async:
            self.end_step()
        self.schedule()

    @step
    def end_step(self) -> None:
        if self.is_in_step and self._is_up:
            self._resume()

    @contextlib.contextmanager
    def forward_pass(self) -> Iterator[None]:
        self.begin_step()
        yield
        self.end_step()

    @step
    def step(self) -> None:
        self.begin_step()
        self.end_step()

    def keep_turning(self) -> None:
        """What the engine does while time passes, unless the test is holding it in a step."""
        if not self.is_held:
            self.step()
            while self._is_up and self.device.has_unlaunched:
                self.launch()

    def end_step_with(self, event: Callable[[], None]) -> None:
        """End the step, with an event just before the scheduler takes in its output."""
        scheduler = self.core.scheduler
        update_from_output = scheduler.update_from_output

        def after_event(*args: Any) -> Any:
            event()
            return update_from_output(*args)

        with mock.patch.object(scheduler, "update_from_output", after_event):
            self.end_step()

    def evict_prefix_cache(self) -> None:
        """Take the free blocks out of vLLM's prefix cache, as other requests would in time."""
        if self.settings.caches_prefixes:
            self.core.scheduler.kv_cache_manager.block_pool.evict_blocks(set(self.pool.free))

    def erase_free_blocks(self) -> None:
        """Leave nothing that could pass for a load. The connector must be done with them."""
        self.evict_prefix_cache()
        if free := self.pool.free:
            for worker in self.workers:
                worker.cache.zero(free)

    def check_blocks(self) -> None:
        if not self.is_killed:
            pool = self.pool
            self.allocated.update(owner for owner, blocks in pool.tables.items() if blocks)
            for detail in () if self.is_dead else pool.mistakes():
                self.journal.report("NoUseAfterFree", f"{self.name} scheduler", detail)
            self.contents.observe_owners(pool)

    def close(self) -> None:
        self._loop.close()
        self.core.model_executor.shutdown()
        self.core.scheduler.shutdown()

    @property
    def _is_up(self) -> bool:
        return not (self.is_dead or self.is_killed)

    @property
    def _needs_traffic(self) -> bool:
        return self.worker.needs_traffic and bool(self.block_owners) and not self._has_work()

    def _start(self) -> None:
        settings = self.settings
        self.core = engine_core.build_core(settings)
        self._api_server = ApiServer(self.core.vllm_config)
        self.workers = self.core.model_executor.workers
        caches = [worker.cache for worker in self.workers]
        self.contents = ContentMonitor(self.name, self.journal, caches, self.prompts)
        self.device = self.core.model_executor.device = Device(
            settings.ranks, settings.is_async, self.contents, self.check_blocks, self._on_launch
        )

    def _record_events(self) -> list[Any]:
        return record_events(self.core, self._clock, self._reports.observe)

    def _has_work(self) -> bool:
        """This asks the connector, which may raise."""
        with self._crashes.watching():
            return engine_core.has_work(self.core)
        return False

    def _add(self, name: str, request: Any, params: dict[str, Any] | None) -> None:
        prompt, max_tokens = frontend.model_inputs(request), request.sampling_params.max_tokens
        self._register(name, request.request_id, prompt, params, max_tokens)
        self._send(engine_core.ADD, lambda: engine_core.add_request(self.core, request))

    def _register(
        self, name: str, request_id: str, prompt: list[int], params: Any, max_tokens: int
    ) -> None:
        self._ids[name], self.names[request_id] = request_id, name
        self.prompts[request_id], self.params[request_id] = prompt, params
        self.max_tokens[request_id] = max_tokens
        if self.is_killed:
            self.journal.record_fault([name])
        # A release that keeps the client's id can be given one twice.
        self.answers.pop(request_id, None)
        self.aborted.discard(request_id)

    def _send_abort(self, request_id: str) -> None:
        engine_core.aborts_queue(self.core).put_nowait([request_id])
        self._send(engine_core.ABORT, lambda: self.core.abort_requests([request_id]))

    def _take_inputs_in_step(self) -> None:
        engine_core.take_inputs_in_step(self.core, self._inputs)

    def _poll_workers(self) -> None:
        for worker in self.workers:
            worker.poll_if_due()

    def _send(self, kind: Any, handle: Callable[[], None]) -> None:
        self._inputs.append((kind, handle))
        self._process_input_queue()

    def _process_input_queue(self) -> None:
        while self._inputs and not self.is_in_step and self._is_up:
            with self._crashes.watching():
                _, handle = self._inputs.popleft()
                handle()
        if not self.is_in_step and not self._has_work():
            engine_core.aborts_queue(self.core).queue.clear()
        self.check_blocks()

    def _resume(self) -> None:
        with self._crashes.watching():
            self._loop.resume()
        self._process_input_queue()

    def _run_step(self) -> None:
        sent = engine_core.step(self.core)
        self._observe_outputs([out for each in sent for out in self._api_server.receive(each)])

    def _observe_outputs(self, outputs: list[Any]) -> None:
        self.contents.observe_delivered(each.request_id for each in outputs if each.new_token_ids)
        for output in outputs:
            self._reports.observe_output(output)
            if output.finish_reason is not None:
                self.answers[output.request_id] = output
                name = self.names[output.request_id]
                self.answers_by_name[name], self.answered_at[name] = output, self._clock.now

    def _on_launch(self, batch: list[Work]) -> None:
        self.pass_began_at = self._clock.now
        for work in batch:
            if work.request_id not in self.computed:
                self._reports.observe_first_forward(work, self.params[work.request_id])
            self.computed.add(work.request_id)
            self._signal("runs {}", work.request_id)

    def _signal(self, event: str, request_id: str) -> None:
        self.journal.signal(f"{self.name} {event.format(self.names.get(request_id, request_id))}")
