"""Builds vLLM's own EngineCore on the CPU, around the rig's executor."""

import contextlib
import copy
import functools
import importlib
import json
import queue
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

from gen.rig import model
from gen.rig.adapters.seams import call_with_known, rebind
from gen.rig.clock import Clock

if not vllm.platforms.current_platform.is_cpu():  # Older releases ignore VLLM_TARGET_DEVICE.
    vllm.platforms._current_platform = CpuPlatform()

# These read the platform as they load.
from vllm import config
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest, core

from gen.rig.adapters.executor import BaseWorker, RigExecutor, SpecWorker

MAX_NUM_SEQS = 16
_STATUSES = {
    "WAITING": "waiting",
    "PREEMPTED": "waiting",
    "WAITING_FOR_REMOTE_KVS": "loading",
    "RUNNING": "running",
}
_GLUE = "vllm.v1.worker.gpu.kv_connector"
_WORKERS = {  # by the first of these files that the release has
    "gpu/kv_connector.py": "vllm_executor",
    "kv_connector_model_runner_mixin.py": "vllm_mixin_executor",
    "gpu_model_runner.py": "vllm_bare_executor",
}
_FOUND = next(
    module
    for file, module in _WORKERS.items()
    if (Path(vllm.__file__).parent / "v1/worker" / file).exists()
)
Worker: type[BaseWorker] = importlib.import_module(f"{__package__}.{_FOUND}").Worker


@dataclass(frozen=True)
class EngineSettings:
    kv_transfer_config: dict[str, Any]
    blocks: int
    chunks: int = 1
    shares_request_ids: bool = False  # with the other engines
    worker: type[BaseWorker] = Worker

    @property
    def token_budget(self) -> int:
        return model.PROMPT_TOKENS // self.chunks if self.chunks > 1 else 256


def patch(stack: contextlib.ExitStack, clock: Clock) -> None:
    # Both are process-wide, and the second would give every engine the first one's port.
    for name in ("freeze_gc_heap", "enable_envs_cache"):
        if hasattr(core, name):
            rebind(stack, core.__name__, name, lambda: None)
    if hasattr(sys.modules.get(_GLUE), "time"):
        rebind(stack, _GLUE, "time", clock)
    if issubclass(Worker, SpecWorker):  # There it asks for kernels that no test runs.
        stack.enter_context(mock.patch.object(CpuPlatform, "check_and_update_config"))
    if not Worker.has_connector:  # There it loads a tokenizer even when told to skip that.
        rebind(stack, core.__name__, "StructuredOutputManager", mock.Mock())
    # With a topology, a connector pins the whole process to one core.
    stack.enter_context(mock.patch.object(CpuPlatform, "discover_numa_topology", list, create=True))


@functools.cache
def _model_config(max_model_len: int) -> tuple[Any, object]:
    folder = tempfile.TemporaryDirectory(prefix="kvspec-")  # The cache keeps it until exit.
    Path(folder.name, "config.json").write_text(json.dumps(model.HUGGING_FACE_CONFIG))
    model_config = config.ModelConfig(
        model=folder.name,
        skip_tokenizer_init=True,
        dtype="float32",
        max_model_len=max_model_len,
        enforce_eager=True,
        seed=0,
    )
    return model_config, folder


def build_core(settings: EngineSettings) -> Any:
    block_size = settings.worker.block_size
    vllm_config = config.VllmConfig(
        model_config=_model_config(block_size)[0],
        kv_transfer_config=call_with_known(config.KVTransferConfig, **settings.kv_transfer_config),
        device_config=config.DeviceConfig("cpu"),
        cache_config=config.CacheConfig(
            block_size=block_size,
            num_gpu_blocks_override=settings.blocks + 1,  # The pool keeps one as its null block.
            enable_prefix_caching=False,
        ),
        scheduler_config=call_with_known(
            config.SchedulerConfig,
            max_num_seqs=min(MAX_NUM_SEQS, settings.token_budget),
            max_num_batched_tokens=settings.token_budget,
            max_model_len=block_size,
            enable_chunked_prefill=True,
            async_scheduling=False,
            is_encoder_decoder=False,
        ),
    )
    if "vllm.core" in str(vllm_config.scheduler_config.scheduler_cls):  # V0's; EngineArgs swaps it.
        vllm_config.scheduler_config.scheduler_cls = "vllm.v1.core.sched.scheduler.Scheduler"
    executor = type("Executor", (RigExecutor,), {"worker_class": settings.worker})
    return core.EngineCore(vllm_config, executor, False)


def add_request(engine: Any, request_id: str, prompt: list[int], params: Any, now: float) -> None:
    extra_args = {"kv_transfer_params": copy.deepcopy(params)} if params else None
    request = call_with_known(
        EngineCoreRequest,
        request_id=request_id,
        prompt_token_ids=list(prompt),
        mm_features=None,
        mm_inputs=None,
        mm_hashes=None,
        mm_placeholders=None,
        sampling_params=SamplingParams(max_tokens=1, ignore_eos=True, extra_args=extra_args),
        pooling_params=None,
        eos_token_id=None,
        arrival_time=now,
        lora_request=None,
        cache_salt=None,
        data_parallel_rank=None,
    )
    if hasattr(engine, "preprocess_add_request"):
        engine.add_request(*engine.preprocess_add_request(request))
    else:
        engine.add_request(request)


def step(engine: Any) -> list[Any]:
    result = getattr(engine, "step_fn", engine.step)()
    batches = (result[0] or {}).values() if isinstance(result, tuple) else [result]
    return [output for batch in batches for output in batch.outputs]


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


def block_owners(engine: Any) -> dict[int, str]:
    return {block: owner for owner, blocks in block_tables(engine).items() for block in blocks}


def free_blocks(engine: Any) -> int:
    return int(engine.scheduler.kv_cache_manager.block_pool.get_num_free_blocks())
