"""Where a server waits for the test: between turns of its busy loop, and around each batch."""

import asyncio
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
import uvicorn
from vllm.distributed.device_communicators import shm_broadcast
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.v1.engine import core
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.executor.multiproc_executor import WorkerProc
from vllm.v1.worker.gpu import kv_connector

from gen.events.hooks import watch
from gen.events.scheduler import watch_scheduler
from gen.events.worker import watch_worker
from gen.rig.layouts import Model
from gen.rig.monitors import crashes
from gen.rig.remote import copied, in_its_process
from gen.rig.serve.inside import channel
from gen.rig.vllm.planner import Planner

_REQUEST = core.EngineCoreRequestType


@copied
@dataclass
class Output:
    """What the test needs of an EngineCoreOutput."""

    request_id: str
    new_token_ids: list[int]
    finish_reason: Any
    kv_transfer_params: Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function takes the attribute's place, and is given it first."""

    def replace(function: Callable[..., Any]) -> None:
        real = getattr(owner, name)
        setattr(owner, name, lambda *args, **keywords: function(real, *args, **keywords))

    return replace


def install(api_server: int) -> None:
    """Called in each process that is not forked from another, with the id of the first."""
    if os.getpid() == api_server:
        channel.connect("api")
    kv_connector.time = channel.clock
    shm_broadcast.SHM_READER_RECHECK_INTERVAL_MS = 100  # A new reader can miss its first ping.

    @around(shm_broadcast.SpinCondition, "__init__")  # A process that waits would spin.
    def _(real: Any, *args: Any, **keywords: Any) -> None:
        real(*args, **keywords | {"busy_loop_s": 0})

    @around(core.EngineCoreProc, "__init__")
    def _(real: Any, made: Any, *args: Any, **keywords: Any) -> None:
        channel.connect("engine")
        real(made, *args, **keywords)
        channel.send("engine", made)

    @around(WorkerProc, "__init__")
    def _(real: Any, made: Any, **keywords: Any) -> None:
        channel.connect(f"worker {keywords['rank']}")
        real(made, **keywords)
        channel.send("worker", made)

    @around(uvicorn.Server, "startup")
    async def _(real: Any, *args: Any, **keywords: Any) -> None:
        await real(*args, **keywords)
        if os.getpid() == api_server:  # Mooncake's worker has a server too.
            channel.send("listening")

    @around(AsyncLLM, "notify_kv_transfer_request_rejected")
    async def _(real: Any, llm: Any, request_id: str, *args: Any, **keywords: Any) -> None:
        await asyncio.to_thread(channel.hold, "rejection", request_id)
        await real(llm, request_id, *args, **keywords)


@in_its_process
def gate_engine(engine: Any) -> None:
    """From now on the busy loop takes its inputs, or steps, only when it is told to."""
    planner, outputs = Planner(Model(), 0), list[Output]()

    def received(_: None, item: tuple[Any, Any]) -> None:
        kind, content = item
        if kind is _REQUEST.ADD:
            channel.send("added", content[0].request_id)
        elif kind in (_REQUEST.ABORT, _REQUEST.UTILITY):
            channel.send(kind.name.lower(), content if kind is _REQUEST.ABORT else None)

    def sent(item: tuple[int, Any]) -> None:
        for each in item[1].outputs:
            fields = each.new_token_ids, each.finish_reason, each.kv_transfer_params
            outputs.append(Output(each.request_id, *fields))

    def submitted(_: Any, scheduled: Any, *__: Any) -> None:
        channel.send("batch", planner.plan(scheduled))

    # Without a batch queue the engine has yet to ask for the tokens, so only the workers hold it.
    waiting = channel.send if engine.batch_queue is None else channel.hold
    watch_scheduler(engine.scheduler, _send_event)
    watch(engine.input_queue, "put_nowait", after=received)
    watch(engine.output_queue, "put_nowait", before=sent)
    watch(engine.model_executor, "execute_model", after=submitted)
    watch(engine, "_wait_for_output", before=lambda _: waiting("waits"))
    watch(engine.scheduler, "update_from_output", before=lambda *_: channel.hold("update"))

    @around(engine, "_process_engine_step")
    def _(real: Any) -> None:
        ended, outputs[:] = list(outputs), []
        if channel.hold("turn", ended) and engine.has_work():
            _held_if_it_raises(real)

    around(engine, "_handle_client_request")(_held_if_it_raises)
    engine._handle_inputs_while_waiting = lambda *_, **__: False  # See `take_inputs_in_step`.
    engine.process_input_queue_block = False
    engine.input_queue.put_nowait((_REQUEST.WAKEUP, None))


@in_its_process
def gate_worker(process: Any) -> None:
    """A batch waits before it is launched, and its output as it would for a slow GPU."""
    last_calls: set[int] = set()  # of each batch
    has_stages = process.worker.parallel_config.pipeline_parallel_size > 1
    if is_on_gpu := process.worker.device.type == "cuda":
        torch.cuda.set_device(process.worker.device)  # for this thread, which the test calls

    def calling(call: tuple[Any, ...]) -> None:
        call_id, method, args, *_ = call
        if method == "execute_model":
            channel.hold("launch")
        is_empty = method == "execute_model" and not args[0].total_num_scheduled_tokens
        if is_empty or method == "sample_tokens":
            last_calls.add(call_id)

    def returned(output: Any, call_id: int) -> None:
        if isinstance(output, Exception):
            _hold_crash(output)
        if call_id in last_calls:
            if is_on_gpu and not has_stages:  # Else the test's next transfer would race the pass.
                torch.cuda.synchronize()
            channel.send("launched")

    def sending(_: Any, call_id: int) -> None:
        if call_id in last_calls:  # A stage must go on to the next batch before this one ends.
            (channel.send if has_stages else channel.hold)("output")

    watch_worker(get_kv_transfer_group(), _send_event, process.rank, process.worker.vllm_config)
    watch(process, "_execute_worker_rpc", before=calling)
    watch(process, "handle_output", before=returned)
    watch(process, "enqueue_output", before=sending)
    process.worker.get_model().register_forward_pre_hook(lambda *_: channel.ask("forward"))
    is_due = process.worker.next_kv_transfer_poll_time
    process.worker.next_kv_transfer_poll_time = lambda: None
    process.poll_if_due = lambda: is_due() is None or process.worker.poll_kv_transfers()


@in_its_process
def take_inputs_in_step(engine: Any) -> None:
    output = SimpleNamespace(poll=engine.input_queue.empty, wait_briefly=bool)
    type(engine)._handle_inputs_while_waiting(engine, output)


@in_its_process
def abort_late(engine: Any, request_id: str) -> None:
    """What the input thread does with an abort that has crossed the request's answer."""
    engine.aborts_queue.put_nowait([request_id])
    engine.input_queue.put_nowait((_REQUEST.ABORT, [request_id]))


def _send_event(event: Any) -> None:
    channel.ask("event", event)


def _held_if_it_raises(function: Callable[..., Any], *args: Any) -> Any:
    """The engine would die. Held, it can still be looked at."""
    try:
        return function(*args)
    except Exception as error:
        traceback.print_exc()
        _hold_crash(error)
        raise


def _hold_crash(error: Exception) -> None:
    channel.hold("raised", (crashes.rigs_gap(error), crashes.described(error)))
