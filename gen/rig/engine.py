"""Drives one real EngineCore in place of its busy loop, and can stop it inside a forward pass."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from greenlet import greenlet

from gen.rig import model
from gen.rig.adapters import vllm_core
from gen.rig.clock import Clock
from gen.rig.errors import RigError
from gen.rig.journal import Journal, View, is_the_rigs_own, step
from gen.rig.model import Work
from gen.rig.monitors.contents import ContentMonitor
from gen.rig.monitors.crashes import CrashMonitor
from gen.rig.monitors.reports import ReportMonitor


class Engine:
    def __init__(
        self, name: str, settings: vllm_core.EngineSettings, clock: Clock, journal: Journal
    ) -> None:
        self.name, self.journal, self._clock, self.settings = name, journal, clock, settings
        self.core = vllm_core.build_core(settings)
        self.worker = self.core.model_executor.worker
        self.worker.launch, self.worker.wait_for_device = self._launch, self._wait_for_device
        # What can be seen from outside, by request id.
        self.names: dict[str, str] = {}
        self.prompts: dict[str, list[int]] = {}
        self.params: dict[str, dict[str, Any] | None] = {}
        self.aborted: set[str] = set()
        self.allocated: set[str] = set()  # has had a block
        self.computed: set[str] = set()  # has been in a forward pass
        self.answers: dict[str, Any] = {}
        self.batch: list[Work] = []  # of the forward pass under way
        self.pass_began_at = 0.0
        self.forward_passes = 0
        self._inputs: deque[Callable[[], None]] = deque()
        self._turn: greenlet | None = None
        self._serial = itertools.count(1)
        self.contents = ContentMonitor(name, journal, self.worker.cache, self.prompts)
        self._reports = ReportMonitor(name, journal, self.core.scheduler, self._signal)
        self._crashes = CrashMonitor(name, journal)

    @property
    def is_dead(self) -> bool:
        return self._crashes.has_crashed

    @property
    def live(self) -> set[str]:
        return self.prompts.keys() - self.answers.keys() - self.aborted

    @property
    def block_owners(self) -> dict[int, str]:
        return vllm_core.block_owners(self.core)

    @property
    def free_blocks(self) -> int:
        return vllm_core.free_blocks(self.core)

    def view(self) -> View:
        view: View = {"free_blocks": self.free_blocks, "in_step": bool(self._turn)}
        tables = vllm_core.block_tables(self.core)
        for request_id, status in vllm_core.statuses(self.core).items():
            if not is_the_rigs_own(name := self.names[request_id]):
                view |= {name: status, f"{name}.blocks": len(tables.get(request_id, ()))}
        return {f"{self.name}.{key}": value for key, value in view.items()}

    def _signal(self, event: str, request_id: str) -> None:
        if not is_the_rigs_own(name := self.names.get(request_id, request_id)):
            self.journal.signal(f"{self.name} {event.format(name)}")

    def request_id(self, name: str) -> str:
        """No id is part of another, so a search for one finds only that one."""
        return f"<{name}>" if self.settings.shares_request_ids else f"<{name}@{self.name}>"

    def add(self, name: str, prompt: list[int], params: dict[str, Any] | None) -> None:
        request_id, now = self.request_id(name), self._clock.now
        self.names[request_id] = name
        self.prompts[request_id], self.params[request_id] = prompt, params
        self._send(lambda: vllm_core.add_request(self.core, request_id, prompt, params, now))

    @step
    def abort(self, name: str) -> None:
        """As EngineCoreProc's input thread does it: into the aborts queue and the input queue."""
        request_id = self.request_id(name)
        if request_id not in self.prompts:
            raise RigError(f"{self.name} has never had a request {name!r}")
        self.aborted.add(request_id)
        vllm_core.aborts_queue(self.core).put_nowait([request_id])
        self._send(lambda: self.core.abort_requests([request_id]))

    @step
    def submit_other_traffic(self) -> None:
        """Submit a one-step request, with no KV transfer, for each free block."""
        for _ in range(self.free_blocks):
            name = f"other{next(self._serial)}"
            self.add(
                name, model.prompt_for(name, model.PROMPT_TOKENS // self.settings.chunks), None
            )

    @step
    def begin_step(self) -> None:
        """Turn the busy loop up to its forward pass, or to its end if it has none."""
        self.end_step()
        if (
            self.worker.needs_traffic
            and self.block_owners
            and not self.core.scheduler.has_requests()
        ):
            name = f"other{next(self._serial)}"  # A client that leaves at once needs no block.
            self.add(name, model.prompt_for(name), None)
            self.abort(name)
        if not self.is_dead and self.core.scheduler.has_requests():
            self._turn = greenlet(self._run_step)
            self._resume()

    @step
    def end_step(self) -> None:
        if self._turn:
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

    def end_step_with(self, event: Callable[[], None]) -> None:
        """End the step, with an event just before the scheduler takes in its output."""
        scheduler = self.core.scheduler
        update_from_output = scheduler.update_from_output

        def after_event(*args: Any) -> Any:
            event()
            return update_from_output(*args)

        with mock.patch.object(scheduler, "update_from_output", after_event):
            self.end_step()

    def check_blocks(self) -> None:
        owners = self.block_owners
        self.allocated.update(owners.values())
        self.contents.observe_owners(owners)

    def close(self) -> None:
        if self._turn:
            self._turn.throw()
        self.core.model_executor.shutdown()
        # The scheduler half waits up to a second for its listener, which a test need not do.
        threading.Thread(target=self.core.scheduler.shutdown).start()

    def _send(self, message: Callable[[], None]) -> None:
        self._inputs.append(message)
        self._process_input_queue()

    def _process_input_queue(self) -> None:
        while self._inputs and not self._turn and not self.is_dead:
            with self._crashes.watching():
                self._inputs.popleft()()
        if not self._turn and not self.core.scheduler.has_requests():
            vllm_core.aborts_queue(self.core).queue.clear()
        self.check_blocks()

    def _resume(self) -> None:
        assert self._turn is not None
        with self._crashes.watching():
            self._turn.switch()
        self._process_input_queue()

    def _run_step(self) -> None:
        for output in vllm_core.step(self.core):
            self._reports.observe_output(output)
            if output.finish_reason is not None:
                self.answers[output.request_id] = output

    def _launch(self, batch: list[Work]) -> None:
        self.check_blocks()
        for work in batch:
            self.contents.observe_forward(work)
            self._reports.observe_forward(work, self.params[work.request_id])
            self.worker.cache.forward(work)
            self.computed.add(work.request_id)
            self._signal("runs {}", work.request_id)
        self.batch, self.pass_began_at = batch, self._clock.now
        self.forward_passes += bool(batch)

    def _wait_for_device(self) -> None:
        test = greenlet.getcurrent().parent
        assert test is not None
        test.switch()
        self.batch = []
