"""Drives a `vllm serve` as the rig drives an EngineCore: requests by HTTP, and steps by gates."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from vllm.distributed import kv_transfer

from gen.rig.clock import Clock
from gen.rig.device import Device
from gen.rig.engine import Engine
from gen.rig.errors import NotExercised
from gen.rig.journal import Journal, step
from gen.rig.model import SAMPLED_TOKEN
from gen.rig.monitors.crashes import CrashMonitor
from gen.rig.prompts import NO_KEYS, ExtraKeys
from gen.rig.serve.completions import Completion
from gen.rig.serve.contents import ServedContents
from gen.rig.serve.fleet import Fleet
from gen.rig.serve.inside import blocks, gates
from gen.rig.serve.server import Event, Server
from gen.rig.vllm.engine_core import EngineSettings


class _Crash(Exception):
    pass


class _Crashes(CrashMonitor):
    """Only a server's own report is a crash. Any other exception is the rig's."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except _Crash as crash:
            event: Event = crash.args[0]
            gap, detail = event.content
            if gap:
                raise event.process.server.failure(f"has stopped, as {gap}") from None
            half = "scheduler" if event.process.role == "engine" else "worker"
            self._journal.report("NoCrash", f"{self._engine} {half}", detail)
            self.has_crashed = True


class ServedWorker:
    """What the rig's transports ask of a worker. It is also its own `cache`."""

    needs_traffic = False
    as_this_process = staticmethod(contextlib.nullcontext)

    def __init__(self, event: Event, block_size: int) -> None:
        self.process, self.block_size, self.cache = event.content, block_size, self
        self.rank = event.process.rank
        self.connector = event.process.call(kv_transfer.get_kv_transfer_group)
        self._runner = self.process.worker.model_runner
        # A transport may wrap these, to act before the worker touches the KV cache.
        self.launch: Callable[[], None] = lambda: None
        self.queue_write: Callable[[Callable[[], None]], None] = lambda write: write()

    @functools.cached_property
    def layers(self) -> list[Any]:
        return blocks.layers(self._runner)

    @property
    def blocks(self) -> int:
        return int(self._runner.kv_cache_config.num_blocks)

    def blocks_in(self, starts: list[int], sizes: list[int]) -> list[int | None]:
        return blocks.blocks_in(self._runner, starts, sizes)

    def poll_if_due(self) -> None:
        self.process.poll_if_due()

    def block_at(self, address: int) -> int | None:
        return blocks.block_at(self._runner, address)

    def zero(self, numbers: list[int]) -> None:
        blocks.zero(self._runner, numbers)


class Gated:
    """A server that is up, and held between two turns. It may serve one test after another."""

    def __init__(self, server: Server, settings: EngineSettings) -> None:
        server.wait_until_up()
        self.server, self.core = server, server.take("engine").content
        started = (server.take("worker") for _ in range(settings.ranks * settings.stages))
        workers = (ServedWorker(each, settings.block_size) for each in started)
        self.workers = sorted(workers, key=lambda each: each.rank)
        blocks.shrink_pool(self.core, settings.blocks)
        if settings.defers_loads:
            self.core.scheduler.defer_async_loads = True
        self.starts: list[Any] = []  # the first events of its scheduler and workers
        server.handlers["event"] = lambda _, event: self.starts.append(event)
        server.handlers["forward"] = lambda process: self.workers[process.rank].launch()
        for worker in self.workers:
            gates.gate_worker(worker.process)
        gates.gate_engine(self.core)
        self.turn = server.take("turn")


class ServedEngine(Engine):
    contents: ServedContents

    def __init__(
        self,
        name: str,
        settings: EngineSettings,
        clock: Clock,
        journal: Journal,
        gated: Gated,
        fleet: Fleet,
    ) -> None:
        self.gated, self.server, self._fleet = gated, gated.server, fleet
        self._calls: dict[str, Completion] = {}  # by request id
        self._clients = contextlib.ExitStack()
        self._batches: deque[Callable[[], Any]] = deque()
        self._before_update: Callable[[], None] = lambda: None
        self._has_inputs = False
        super().__init__(name, settings, clock, journal)
        self._crashes = _Crashes(name, journal)

    @property
    def longest_prompt(self) -> int:
        return min(super().longest_prompt, self.longest_request - 1)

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
        fields = self._fields(client_id or name, params, max_tokens, stops, keys, streams)
        self._post(children or [name], [prompt], fields | {"n": len(children) or 1})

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
        fields = self._fields(client_id, params, max_tokens, stops, keys, streams)
        self._post([*prompts], [*prompts.values()], fields)

    def reject(self, name: str, params: dict[str, Any], client_id: str | None = None) -> None:
        """A request that the engine has not had is too long. Else its rejection is being held."""
        earlier = self._calls.get(self.request_id(name.removesuffix("-rejected")))
        if earlier and earlier.streams:
            raise NotExercised("the API server sends no rejection after a request that it streams")
        if not earlier:
            fields = self._fields(client_id or name, params, 1, False, NO_KEYS, False)
            prompt = [SAMPLED_TOKEN] * (self.longest_request + 1)
            self._clients.callback(Completion(self.server, [prompt], **fields).close)
        wanted = self.external_id((client_id or name).removesuffix("-rejected"))

        def held() -> list[Event]:
            return [each for each in self.server.find("rejection") if each.content == wanted]

        self.server.events.remove(gate := self.server.wait(held, "rejection")[0])
        gate.open()
        request_id = self.server.take("added").content
        self._register(name, request_id, [0], params, 1)
        self.aborted.add(request_id)
        self._take_new_inputs()

    @step
    def preempt(self) -> None:
        path = "/reset_prefix_cache?reset_running_requests=true"
        self._clients.callback(self.server.post(path).close)
        self.server.take("utility")
        self._take_new_inputs()

    def end_step_with(self, event: Callable[[], None]) -> None:
        self._before_update = event
        self.end_step()

    def close(self) -> None:
        self._loop.close()
        self._clients.close()

    def _start(self) -> None:
        self.core, self.workers = self.gated.core, self.gated.workers
        self.contents = ServedContents(self.name, self.journal, self.prompts, self._fleet.words)
        has_queue = self.settings.is_async or self.settings.stages > 1
        self.device = Device(1, has_queue, self.contents, self.check_blocks, self._on_launch)

    def _record_events(self) -> list[Any]:
        events = list(self.gated.starts)
        for event in events:
            self._reports.observe(event)

        def sink(_: object, event: Any) -> None:
            events.append(event)
            self._reports.observe(event)

        self.server.handlers["event"] = sink
        return events

    def _fields(
        self, client: str, params: Any, max_tokens: int, stops: bool, keys: ExtraKeys, streams: bool
    ) -> dict[str, Any]:
        if keys.image or keys.lora:
            raise NotExercised("the servers take no image and no LoRA adapter")
        return {
            "request_id": self.external_id(client),
            "kv_transfer_params": params,
            "max_tokens": max_tokens,
            "stop_token_ids": [SAMPLED_TOKEN] * stops,
            "cache_salt": keys.cache_salt,
            "stream": streams,
        }

    def _post(self, names: Sequence[str], prompts: list[list[int]], fields: dict[str, Any]) -> None:
        if (tokens := max(map(len, prompts)) + fields["max_tokens"]) > self.longest_request:
            raise NotExercised(
                f"the API server refuses {tokens} tokens, as max_model_len cannot exceed the pool"
            )
        call = Completion(self.server, [*map(self._fleet.words.sent_for, prompts)], **fields)
        self._clients.callback(call.close)
        for name, prompt in zip(names, itertools.cycle(prompts)):
            call.request_ids.append(request_id := self.server.take("added").content)
            shown = self.journal.descriptions.get(name, name)
            self.journal.stable_ids[request_id] = f"<{shown}@{self.name}>"
            self._calls[request_id] = call
            self._register(
                name, request_id, prompt, fields["kv_transfer_params"], fields["max_tokens"]
            )
        self._take_new_inputs()

    def _send_abort(self, request_id: str) -> None:
        """The client disconnects, and the API server aborts all that it has made of the request."""
        call = self._calls.get(request_id)
        if call and call.is_open:
            call.close()
            awaited = set(call.request_ids) - self.answers.keys()
            while awaited:
                awaited -= set(self.server.take("abort").content)
        elif request_id in self.answers:
            gates.abort_late(self.core, request_id)
            self.server.take("abort")
        self._take_new_inputs()

    def _take_new_inputs(self) -> None:
        self._has_inputs = True
        self._process_input_queue()

    def _process_input_queue(self) -> None:
        if self._has_inputs and not self.is_in_step and self._is_up:
            self._has_inputs = False
            with self._crashes.watching():
                self.gated.turn.open(False)
                self.gated.turn = self._next("turn")
                self._observe_outputs(self.gated.turn.content)
        self.check_blocks()

    def _take_inputs_in_step(self) -> None:
        gates.take_inputs_in_step(self.core)

    def _run_step(self) -> None:
        self.gated.turn.open(True)
        while (event := self._next("turn", "batch", "waits", "update")).name != "turn":
            if event.name == "batch":
                launch = functools.partial(self._launch, bool(event.content))
                self._batches.append(self.device.submit(event.content, launch))
            elif event.name == "waits":
                self._batches.popleft()()
            else:
                before, self._before_update = self._before_update, lambda: None
                before()
            event.open()
        self.gated.turn, self._has_inputs = event, False  # The loop has taken them.
        self._observe_outputs(event.content)

    def _launch(self, has_work: bool) -> Callable[[], None]:
        for gate in [self._next("launch") for _ in self.workers]:
            gate.open()
        for _ in self.workers:
            self._next("launched")
        self.device.enqueue(0, lambda _: lambda: None)

        def take() -> None:
            if has_work and self.settings.is_async:  # A worker polls while its GPU computes.
                self._poll_workers()
            for gate in [self._next("output") for _ in self.workers]:
                gate.open()

        return take

    def _next(self, *names: str) -> Event:
        if (event := self.server.take(*names, "raised")).name == "raised":
            raise _Crash(event)
        return event

    def _observe_outputs(self, outputs: list[Any]) -> None:
        super()._observe_outputs(outputs)
        for call in dict.fromkeys(self._calls.get(each.request_id) for each in outputs):
            if call and call.is_open and self.answers.keys() >= set(call.request_ids):
                self._read_answer(call)

    def _read_answer(self, call: Completion) -> None:
        """The API server holds back an error until its rejection has been sent."""
        if any(str(self.answers[each].finish_reason) == "error" for each in call.request_ids):
            call.is_open = False
            return
        if (answer := call.read()).error:
            raise self.server.failure(f"fails a request that its engine finished: {answer.error}")
        for index, request_id in enumerate(call.request_ids):
            if not call.streams:
                self.answers[request_id].kv_transfer_params = answer.params
            given = answer.choices[index]
            expected = self._fleet.answer(self.prompts[request_id], len(given)) if given else []
            self.contents.judge_answer(request_id, given, expected)
