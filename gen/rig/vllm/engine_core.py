"""Builds vLLM's own EngineCore around the rig's executor."""

import contextlib
import copy
import functools
import gc
import importlib
import inspect
import json
import queue
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

from gen.rig import environment, model
from gen.rig.clock import Clock
from gen.rig.errors import OutOfDate, RigError
from gen.rig.monitors.pool import Pool
from gen.rig.vllm import originals
from gen.rig.vllm.internals import VLLM, call_with_known, has_file, rebind

# Older releases ignore VLLM_TARGET_DEVICE.
if environment.device() == "cpu" and not vllm.platforms.current_platform.is_cpu():
    vllm.platforms._current_platform = CpuPlatform()

# These read the platform as they load.
from vllm import config
from vllm.v1.engine import core
from vllm.v1.kv_cache_interface import KVCacheConfig

from gen.rig.vllm.executor import BaseWorker, RigExecutor, SpecWorker

# An entry of the input queue: its EngineCoreRequestType, and what the engine does with it.
Input = tuple[Any, Callable[[], None]]
ADD, ABORT, UTILITY = (core.EngineCoreRequestType[name] for name in ("ADD", "ABORT", "UTILITY"))
MAX_NUM_SEQS = 16
_STATUSES = {
    "WAITING": "waiting",
    "PREEMPTED": "waiting",
    "WAITING_FOR_REMOTE_KVS": "loading",
    "RUNNING": "running",
}
_GLUE = "vllm.v1.worker.gpu.kv_connector"
_WORKERS = {  # by the first of these files that the release has
    originals.GLUE: "active_worker",
    originals.MIXIN: "mixin_worker",
    "v1/worker/gpu_model_runner.py": "bare_worker",
}
_FOUND = next(module for file, module in _WORKERS.items() if has_file(file))
Worker: type[BaseWorker] = importlib.import_module(f"{__package__}.{_FOUND}").Worker


@dataclass(frozen=True)
class EngineSettings:
    kv_transfer_config: dict[str, Any]
    blocks: int
    chunks: int = 1
    max_batched_tokens: int = 256  # unless `chunks` decides
    ranks: int = 1
    is_async: bool = False
    defers_loads: bool = False
    caches_prefixes: bool = False
    zeroes_blocks: bool = False  # as for a model with Mamba layers, or KV of mixed precision
    draft_tokens: int = 0
    shares_request_ids: bool = False  # with the other engines
    worker: type[BaseWorker] = Worker

    def with_config(self, **entries: Any) -> "EngineSettings":
        """A copy whose kv_transfer_config has these entries as well."""
        return replace(self, kv_transfer_config=self.kv_transfer_config | entries)

    @property
    def token_budget(self) -> int:
        return model.PROMPT_TOKENS // self.chunks if self.chunks > 1 else self.max_batched_tokens


@functools.cache
def _freeze_imports() -> None:
    """Keep the collector from walking all of vLLM. It must run before any engine exists."""
    gc.freeze()


def patch(stack: contextlib.ExitStack, clock: Clock) -> None:
    originals.check(VLLM)
    _freeze_imports()
    # Both are process-wide, and the second would give every engine the first one's port.
    for name in ("freeze_gc_heap", "enable_envs_cache"):
        if hasattr(core, name):
            rebind(stack, core.__name__, name, lambda: None)
    if hasattr(sys.modules.get(_GLUE), "time"):
        rebind(stack, _GLUE, "time", clock)
    if issubclass(Worker, SpecWorker):  # There it asks for kernels that no test runs.
        stack.enter_context(mock.patch.object(CpuPlatform, "check_and_update_config"))
    if not Worker.has_connector:  # There it loads a tokenizer even when told to skip that.
        manager = mock.Mock(**{"grammar_bitmask.return_value": None})
        rebind(stack, core.__name__, "StructuredOutputManager", lambda *_: manager)
    # With a topology, a connector pins the whole process to one core.
    stack.enter_context(mock.patch.object(CpuPlatform, "discover_numa_topology", list, create=True))


@functools.cache
def shared_model_config() -> tuple[Any, object]:
    folder = tempfile.TemporaryDirectory(prefix="kvspec-")  # The cache keeps it until exit.
    Path(folder.name, "config.json").write_text(json.dumps(model.HUGGING_FACE_CONFIG))
    model_config = config.ModelConfig(
        model=folder.name,
        skip_tokenizer_init=True,
        dtype="float32",
        enforce_eager=True,
        seed=0,
    )
    return model_config, folder


def build_core(settings: EngineSettings) -> Any:
    block_size = settings.worker.block_size
    model_config = copy.copy(shared_model_config()[0])
    model_config.max_model_len = settings.blocks * block_size  # vLLM starts with no more.
    parallel = {"distributed_executor_backend": "mp"} if settings.ranks > 1 else {}
    parallel_config = config.ParallelConfig(tensor_parallel_size=settings.ranks, **parallel)
    if (settings.zeroes_blocks or settings.draft_tokens) and issubclass(Worker, SpecWorker):
        raise RigError("on this release the rig neither zeroes blocks nor drafts tokens")
    speculative_config = None
    if settings.draft_tokens:
        speculative_config = config.SpeculativeConfig(
            method="ngram",
            num_speculative_tokens=settings.draft_tokens,
            prompt_lookup_max=1,
            target_model_config=model_config,
            target_parallel_config=parallel_config,
        )
    vllm_config = config.VllmConfig(
        model_config=model_config,
        parallel_config=parallel_config,
        speculative_config=speculative_config,
        kv_transfer_config=call_with_known(config.KVTransferConfig, **settings.kv_transfer_config),
        device_config=config.DeviceConfig(environment.device()),
        cache_config=config.CacheConfig(
            block_size=block_size,
            num_gpu_blocks_override=settings.blocks + 1,  # The pool keeps one as its null block.
            enable_prefix_caching=settings.caches_prefixes,
        ),
        scheduler_config=call_with_known(
            config.SchedulerConfig,
            max_num_seqs=min(MAX_NUM_SEQS, settings.token_budget),
            max_num_batched_tokens=settings.token_budget,
            max_model_len=model_config.max_model_len,
            enable_chunked_prefill=True,
            async_scheduling=False,
            is_encoder_decoder=False,
        ),
    )
    scheduling = vllm_config.scheduler_config
    if "vllm.core" in str(scheduling.scheduler_cls):  # V0's; EngineArgs swaps it.
        scheduling.scheduler_cls = "vllm.v1.core.sched.scheduler.Scheduler"
    if settings.is_async:  # Only now, because the CPU platform turns it off.
        scheduling.async_scheduling = True
        if scheduling.scheduler_cls:
            scheduling.scheduler_cls = "vllm.v1.core.sched.async_scheduler.AsyncScheduler"
    executor = type("Executor", (RigExecutor,), {"worker_class": settings.worker})
    mixed = mock.patch.object(KVCacheConfig, "has_mixed_precision_kv_cache", True)
    with mixed if settings.zeroes_blocks else contextlib.nullcontext():
        engine = core.EngineCore(vllm_config, executor, True)  # with statistics
    if settings.defers_loads:
        if not hasattr(engine.scheduler, "defer_async_loads"):
            raise RigError("this release's scheduler cannot defer loads")
        engine.scheduler.defer_async_loads = True
    return engine


def add_request(engine: Any, request: Any) -> None:
    if hasattr(engine, "preprocess_add_request"):
        engine.add_request(*engine.preprocess_add_request(request))
    else:
        engine.add_request(request)


def preempt_all(engine: Any, blocks: int) -> None:
    if "reset_running_requests" not in inspect.signature(engine.reset_prefix_cache).parameters:
        raise RigError("this release has no call that preempts the running requests")
    try:
        engine.reset_prefix_cache(reset_running_requests=True)
    except RuntimeError:  # The busy loop hands this to the caller, and goes on.
        if free_blocks(engine) == blocks:
            raise


class _AsProcess:
    """An EngineCore, for a method of EngineCoreProc to run on."""

    engines_running = False  # with data parallelism

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._engine, name):
            return getattr(self._engine, name)
        if inspect.isfunction(method := getattr(core.EngineCoreProc, name, None)):
            return functools.partial(method, self)
        raise OutOfDate(f"the busy loop reads `{name}`, which the rig's engine does not have")


def has_work(engine: Any) -> bool:
    if hasattr(core.EngineCoreProc, "has_work"):
        return bool(core.EngineCoreProc.has_work(_AsProcess(engine)))
    return bool(engine.scheduler.has_requests() or engine.batch_queue)


def take_inputs_in_step(engine: Any, inputs: deque[Input], seconds_waited: float) -> None:
    """Have the busy loop's own code handle what it does while it waits for a worker process."""
    if seconds_waited >= getattr(core, "_INPUT_SPIN_DURATION_S", 0):  # Older releases take none.
        return
    process: Any = _AsProcess(engine)
    process.input_queue, process._deferred_inputs = queue.Queue(), deque()
    process.input_queue.queue = inputs
    process._handle_client_request = lambda _, handle: handle()
    output = mock.Mock(poll=lambda: not inputs)
    wait = vars(core.EngineCoreProc).get("_wait_for_output")  # 0.34.0 has the loop there.
    (wait or core.EngineCoreProc._handle_inputs_while_waiting)(process, output)
    inputs.extendleft(reversed(process._deferred_inputs))


def step(engine: Any) -> list[Any]:
    """One turn of the busy loop, and the EngineCoreOutputs that it sends. See originals.py."""
    result = getattr(engine, "step_fn", engine.step)()
    if hasattr(engine, "post_step"):
        engine.post_step(result[1])
    return list((result[0] or {}).values()) if isinstance(result, tuple) else [result]


def aborts_queue(engine: Any) -> queue.Queue[list[str]]:
    """Where a release has none, an abort goes through the input queue alone."""
    return getattr(engine, "aborts_queue", queue.Queue())


def statuses(engine: Any) -> dict[str, str]:
    return {
        request_id: "finished" if request.is_finished() else _STATUSES[request.status.name]
        for request_id, request in engine.scheduler.requests.items()
    }


def block_tables(engine: Any) -> dict[str, list[int]]:
    tables: dict[str, list[int]] = {}
    for request_id in engine.scheduler.requests:
        with contextlib.suppress(AssertionError):  # One release asserts that it has blocks.
            groups = engine.scheduler.kv_cache_manager.get_block_ids(request_id)
            tables[request_id] = [block for group in groups for block in group]
    return tables


def free_blocks(engine: Any) -> int:
    return int(engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks())


def pool(engine: Any) -> Pool:
    real = engine.scheduler.kv_cache_manager.block_pool
    references = {
        each.block_id: each.ref_cnt for each in real.blocks if each is not real.null_block
    }
    # A block that is freed twice can close the queue into a ring, so the walk has a bound.
    queue = real.free_block_queue
    free: list[int] = []
    block = getattr(queue, "fake_free_list_head", None)
    block = block.next_free_block if block else queue.free_list_head
    while block and block.block_id in references and len(free) <= len(references):
        free.append(block.block_id)
        block = block.next_free_block
    return Pool(references, free, block_tables(engine))
