"""Builds vLLM's own EngineCore around the rig's executor."""

import contextlib
import functools
import gc
import importlib
import inspect
import queue
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

from gen.rig import environment, model
from gen.rig.clock import Clock
from gen.rig.errors import NotExercised, OutOfDate, RigError
from gen.rig.factory.source import vllm_has
from gen.rig.layouts import Model
from gen.rig.monitors.pool import Pool
from gen.rig.remote import in_its_process
from gen.rig.vllm import originals
from gen.rig.vllm.internals import VLLM, call_with_known, rebind

# Older releases ignore VLLM_TARGET_DEVICE.
if environment.device() == "cpu" and not vllm.platforms.current_platform.is_cpu():
    vllm.platforms._current_platform = CpuPlatform()

# These read the platform as they load.
from vllm import config
from vllm.v1.engine import core
from vllm.v1.kv_cache_interface import KVCacheConfig

from gen.rig.vllm import checksums
from gen.rig.vllm import model_config as model_configs
from gen.rig.vllm.executor import LAYOUT, BaseWorker, RigExecutor, SpecWorker

# An entry of the input queue: its EngineCoreRequestType, and what the engine does with it.
Input = tuple[Any, Callable[[], None]]
ADD, ABORT, UTILITY = (core.EngineCoreRequestType[name] for name in ("ADD", "ABORT", "UTILITY"))
MAX_NUM_SEQS = 16
# For so long a step that waits for a worker process takes inputs. Older releases take none.
INPUT_SPIN_SECONDS: float = getattr(core, "_INPUT_SPIN_DURATION_S", 0)
_FULL_ATTENTION = Model()
_STATUSES = {
    "WAITING": "waiting",
    "PREEMPTED": "waiting",
    "WAITING_FOR_STREAMING_REQ": "waiting",
    "WAITING_FOR_REMOTE_KVS": "loading",
    "RUNNING": "running",
}
_GLUE = "vllm.v1.worker.gpu.kv_connector"
_WORKERS = {  # by the first of these files that the release has
    originals.GLUE: "active_worker",
    originals.MIXIN: "mixin_worker",
    "v1/worker/gpu_model_runner.py": "bare_worker",
}
_FOUND = next(module for file, module in _WORKERS.items() if vllm_has(file))
Worker: type[BaseWorker] = importlib.import_module(f"{__package__}.{_FOUND}").Worker


@dataclass(frozen=True)
class EngineSettings:
    kv_transfer_config: dict[str, Any]
    blocks: int  # of tokens that the pool has room for. A hybrid's has as many for each group.
    chunks: int = 1
    max_batched_tokens: int = 256  # unless `chunks` decides
    ranks: int = 1
    stages: int = 1  # of a pipeline, which only a real server has
    is_async: bool = False
    defers_loads: bool = False
    caches_prefixes: bool = False
    zeroes_blocks: bool = False  # as for a model with Mamba layers, or KV of mixed precision
    draft_tokens: int = 0
    max_loras: int = 0
    prefix_match_unit: int | None = None  # if hits can end inside a block
    retention_interval: int | None = 0  # With 0 the release's default stays.
    publishes_kv_events: bool = False
    resets_connector: bool = False  # along with the prefix cache
    shares_request_ids: bool = False  # with the other engines
    worker: type[BaseWorker] = Worker
    model: Model = _FULL_ATTENTION
    requests: int = 1  # whose Mamba states the pool has room for

    def with_config(self, **entries: Any) -> "EngineSettings":
        """A copy whose kv_transfer_config has these entries as well."""
        return replace(self, kv_transfer_config=self.kv_transfer_config | entries)

    @property
    def block_size(self) -> int:
        return self.model.block_size

    @property
    def block_bytes(self) -> int:
        """The most that a block's worth of tokens takes, in all cache groups and on all ranks."""
        return self.model.block_bytes(self.ranks)

    @property
    def token_budget(self) -> int:
        return model.PROMPT_TOKENS // self.chunks if self.chunks > 1 else self.max_batched_tokens

    @property
    def max_num_seqs(self) -> int:
        return min(MAX_NUM_SEQS, self.token_budget // (1 + self.draft_tokens))


@functools.cache
def _freeze_imports() -> None:
    """Keep the collector from walking all of vLLM. It must run before any engine exists."""
    shared_model_config()  # It imports much more.
    gc.freeze()


def patch(stack: contextlib.ExitStack, clock: Clock) -> None:
    originals.check(VLLM)
    _freeze_imports()
    checksums.install(stack)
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


def shared_model_config() -> None:
    """Have vLLM inspect the model now, which is slow the first time."""
    model_configs.of_model(Model(), 1)


def build_core(settings: EngineSettings) -> Any:
    block_size = settings.block_size
    # vLLM starts with no more.
    model_config = model_configs.of_model(settings.model, settings.blocks * block_size)
    parallel = {"distributed_executor_backend": "mp"} if settings.ranks > 1 else {}
    parallel_config = config.ParallelConfig(tensor_parallel_size=settings.ranks, **parallel)
    if (settings.zeroes_blocks or settings.draft_tokens) and issubclass(Worker, SpecWorker):
        raise RigError("on this release the rig neither zeroes blocks nor drafts tokens")
    speculative_config = None
    if settings.draft_tokens:
        speculative_config = model_configs.of_drafter(
            settings.model, settings.draft_tokens, model_config, parallel_config
        )
    if settings.kv_transfer_config.get("enable_kv_checksum") and not checksums.EXIST:
        raise NotExercised("this release has no KV checksums")
    vllm_config = _vllm_config(
        settings.model,
        model_config=model_config,
        parallel_config=parallel_config,
        speculative_config=speculative_config,
        lora_config=config.LoRAConfig(max_loras=settings.max_loras) if settings.max_loras else None,
        kv_transfer_config=call_with_known(config.KVTransferConfig, **settings.kv_transfer_config),
        kv_events_config=config.KVEventsConfig(enable_kv_cache_events=True, publisher="null")
        if settings.publishes_kv_events
        else None,
        device_config=config.DeviceConfig(environment.device()),
        cache_config=call_with_known(
            config.CacheConfig,
            prefix_match_unit=settings.prefix_match_unit,
            block_size=block_size,
            num_gpu_blocks_override=settings.blocks + 1,  # The pool keeps one as its null block.
            enable_prefix_caching=settings.caches_prefixes,
        ),
        scheduler_config=call_with_known(
            config.SchedulerConfig,
            max_num_seqs=settings.max_num_seqs,
            max_num_batched_tokens=settings.token_budget,
            max_model_len=model_config.max_model_len,
            enable_chunked_prefill=True,
            async_scheduling=False,
            is_encoder_decoder=False,
        ),
    )
    if settings.retention_interval != 0:
        vllm_config.cache_config.prefix_cache_retention_interval = settings.retention_interval
    scheduling = vllm_config.scheduler_config
    if "vllm.core" in str(scheduling.scheduler_cls):  # V0's; EngineArgs swaps it.
        scheduling.scheduler_cls = "vllm.v1.core.sched.scheduler.Scheduler"
    if settings.is_async:  # Only now, because the CPU platform turns it off.
        scheduling.async_scheduling = True
        if scheduling.scheduler_cls:
            scheduling.scheduler_cls = "vllm.v1.core.sched.async_scheduler.AsyncScheduler"
    executor = type(
        "Executor", (RigExecutor,), {"worker_class": settings.worker, "model": settings.model}
    )
    if settings.model.has("mamba") and scheduling.disable_hybrid_kv_cache_manager:
        raise NotExercised("vLLM refuses a Mamba hybrid with a connector that lacks SupportsHMA")
    if settings.model.has("mamba") or settings.model.has("sliding"):
        vllm_config.cache_config.num_gpu_blocks_override = (
            _pool_of_groups(settings, vllm_config) + 1
        )
    mixed = mock.patch.object(KVCacheConfig, "has_mixed_precision_kv_cache", True)
    with mixed if settings.zeroes_blocks else contextlib.nullcontext():
        engine = core.EngineCore(vllm_config, executor, True)  # with statistics
    if settings.defers_loads:
        if not hasattr(engine.scheduler, "defer_async_loads"):
            raise RigError("this release's scheduler cannot defer loads")
        engine.scheduler.defer_async_loads = True
    return engine


def _vllm_config(model: Model, **configs: Any) -> Any:
    """For MLA the CPU platform would force its block size, and forbid chunks and prefix caching."""
    as_on_a_gpu = mock.patch.object(CpuPlatform, "check_and_update_config")
    with as_on_a_gpu if model.has("mla") else contextlib.nullcontext():
        return config.VllmConfig(**configs)


def _pool_of_groups(settings: EngineSettings, vllm_config: Any) -> int:
    """Every cache group takes its blocks from the one pool."""
    from gen.rig.vllm import layers  # Older releases lack what it imports.

    configs = [layers.register(vllm_config, settings.model)] * settings.ranks
    vllm_config.cache_config.kv_cache_layout = LAYOUT
    states = {layer.name for layer in settings.model.layers if layer.kind == "mamba"}
    return sum(
        group.max_allocated_blocks_per_request(vllm_config) * settings.requests
        if group.layer_names[0] in states
        else max(group.max_allocated_blocks_per_request(vllm_config), settings.blocks)
        for group in core.get_global_kv_cache_groups(vllm_config, configs)
    )


def add_request(engine: Any, request: Any) -> None:
    if hasattr(engine, "preprocess_add_request"):
        engine.add_request(*engine.preprocess_add_request(request))
    else:
        engine.add_request(request)


def preempt_all(engine: Any, resets_connector: bool = False) -> None:
    if "reset_running_requests" not in inspect.signature(engine.reset_prefix_cache).parameters:
        raise RigError("this release has no call that preempts the running requests")
    try:
        engine.reset_prefix_cache(reset_running_requests=True, reset_connector=resets_connector)
    except RuntimeError:  # The busy loop hands this to the caller, and goes on.
        if free_blocks(engine) == pool_size(engine):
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


@in_its_process
def has_work(engine: Any) -> bool:
    if hasattr(core.EngineCoreProc, "has_work"):
        return bool(core.EngineCoreProc.has_work(_AsProcess(engine)))
    return bool(engine.scheduler.has_requests() or engine.batch_queue)


def take_inputs_in_step(engine: Any, inputs: deque[Input]) -> None:
    """Have the busy loop's own code handle what it does while it waits for a worker process."""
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


@in_its_process
def statuses(engine: Any) -> dict[str, str]:
    return {
        request_id: "finished" if request.is_finished() else _STATUSES[request.status.name]
        for request_id, request in engine.scheduler.requests.items()
    }


@in_its_process
def group_tables(engine: Any) -> dict[str, tuple[list[int], ...]]:
    """Each request's table in each cache group. What it no longer needs is the null block."""
    tables = {}
    for request_id in engine.scheduler.requests:
        with contextlib.suppress(AssertionError):  # One release asserts that it has blocks.
            tables[request_id] = tuple(engine.scheduler.kv_cache_manager.get_block_ids(request_id))
    return tables


def block_tables(engine: Any) -> dict[str, list[int]]:
    """The blocks that each request has, in all groups."""
    return {
        owner: [block for table in tables for block in table if block != model.NULL_BLOCK]
        for owner, tables in group_tables(engine).items()
    }


def pool_size(engine: Any) -> int:
    """Without the null block."""
    return len(engine.scheduler.kv_cache_manager.block_pool.blocks) - 1


@in_its_process
def free_blocks(engine: Any) -> int:
    return int(engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks())


@in_its_process
def pool(engine: Any) -> Pool:
    real = engine.scheduler.kv_cache_manager.block_pool
    references = {each.block_id: each.ref_cnt for each in real.blocks}
    del references[real.null_block.block_id]
    # A block that is freed twice can close the queue into a ring, so the walk has a bound.
    queue = real.free_block_queue
    free: list[int] = []
    block = getattr(queue, "fake_free_list_head", None)
    block = block.next_free_block if block else queue.free_list_head
    while block and block.block_id in references and len(free) <= len(references):
        free.append(block.block_id)
        block = block.next_free_block
    return Pool(references, free, group_tables(engine))
