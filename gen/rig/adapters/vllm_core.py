"""Builds vLLM's own EngineCore on the CPU, around the rig's executor."""

import contextlib
import copy
import functools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from vllm import config
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore

from gen.rig import model
from gen.rig.adapters.seams import rebind
from gen.rig.adapters.vllm_executor import BLOCK_SIZE, RigExecutor
from gen.rig.clock import Clock

MAX_NUM_SEQS = 16


@dataclass(frozen=True)
class EngineSettings:
    kv_transfer_config: dict[str, Any]
    blocks: int
    chunks: int

    @property
    def token_budget(self) -> int:
        return model.PROMPT_TOKENS // self.chunks if self.chunks > 1 else 256


def patch(stack: contextlib.ExitStack, clock: Clock) -> None:
    # Both are process-wide, and the second would give every engine the first one's port.
    rebind(stack, "vllm.v1.engine.core", "freeze_gc_heap", lambda: None)
    rebind(stack, "vllm.v1.engine.core", "enable_envs_cache", lambda: None)
    rebind(stack, "vllm.v1.worker.gpu.kv_connector", "time", clock)
    # With a topology, a connector pins the whole process to one core.
    stack.enter_context(mock.patch.object(type(current_platform), "discover_numa_topology", list))


@functools.cache
def _model_config() -> tuple[Any, object]:
    folder = tempfile.TemporaryDirectory(prefix="kvspec-")  # The cache keeps it until exit.
    Path(folder.name, "config.json").write_text(json.dumps(model.HUGGING_FACE_CONFIG))
    model_config = config.ModelConfig(
        model=folder.name,
        skip_tokenizer_init=True,
        dtype="float32",
        max_model_len=BLOCK_SIZE,
        enforce_eager=True,
    )
    return model_config, folder


def build_core(settings: EngineSettings) -> Any:
    vllm_config = config.VllmConfig(
        model_config=_model_config()[0],
        kv_transfer_config=config.KVTransferConfig(**settings.kv_transfer_config),
        device_config=config.DeviceConfig("cpu"),
        cache_config=config.CacheConfig(
            block_size=BLOCK_SIZE,
            num_gpu_blocks_override=settings.blocks + 1,  # The pool keeps one as its null block.
            enable_prefix_caching=False,
        ),
        scheduler_config=config.SchedulerConfig(
            max_num_seqs=min(MAX_NUM_SEQS, settings.token_budget),
            max_num_batched_tokens=settings.token_budget,
            max_model_len=BLOCK_SIZE,
            enable_chunked_prefill=True,
            async_scheduling=False,
            is_encoder_decoder=False,
        ),
    )
    return EngineCore(vllm_config, RigExecutor, False)


def add_request(core: Any, request_id: str, prompt: list[int], params: Any, now: float) -> None:
    extra_args = {"kv_transfer_params": copy.deepcopy(params)} if params else None
    request = EngineCoreRequest(
        request_id=request_id,
        prompt_token_ids=list(prompt),
        mm_features=None,
        sampling_params=SamplingParams(max_tokens=1, ignore_eos=True, extra_args=extra_args),
        pooling_params=None,
        arrival_time=now,
        lora_request=None,
        cache_salt=None,
        data_parallel_rank=None,
    )
    core.add_request(*core.preprocess_add_request(request))


def block_owners(core: Any) -> dict[int, str]:
    scheduler = core.scheduler
    return {
        block: request_id
        for request_id in scheduler.requests
        for group in scheduler.kv_cache_manager.get_block_ids(request_id)
        for block in group
    }


def free_blocks(core: Any) -> int:
    return int(core.scheduler.kv_cache_manager.block_pool.get_num_free_blocks())
