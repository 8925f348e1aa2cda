"""An executor with one worker. It calls the real connector glue as vLLM's GPU model runner does."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.utils import allocate_kv_cache

from gen.rig import model
from gen.rig.errors import RigError
from gen.rig.model import KVCache, Work

BLOCK_SIZE = 32  # the smallest that the CPU attention backend takes
_LAYERS = [f"model.layers.{index}.attn" for index in range(model.LAYERS)]
_WITHOUT_EFFECT = {
    "compile_or_warm_up_model",
    "initialize_cache",
    "notify_kv_cache_ready",
    "set_kv_cache_layout",
}


class Worker:
    cache: KVCache
    # Set by the rig's engine: one launches the batch, the other returns when the device is done.
    launch: Callable[[list[Work]], None]
    wait_for_device: Callable[[], None]

    def __init__(self, vllm_config: Any) -> None:
        self._config = vllm_config
        self.connector: Any = None
        self._requests: dict[str, tuple[list[int], list[int]]] = {}

    @contextlib.contextmanager
    def as_this_process(self) -> Iterator[None]:
        """vLLM keeps a worker's connector and rank in globals, and here engines share them."""
        group = SimpleNamespace(rank_in_group=0, world_size=1)
        with (
            mock.patch.object(parallel_state, "_TP", group),
            mock.patch.object(kv_transfer_state, "_KV_CONNECTOR_AGENT", self.connector),
        ):
            yield

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        spec = AttentionSpec(
            block_size=BLOCK_SIZE,
            num_kv_heads=model.HEADS,
            head_size=model.HEAD_SIZE,
            dtype=torch.float32,
        )
        return {layer: FullAttentionManager.layer_config(spec) for layer in _LAYERS}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def determine_available_memory(self) -> int:
        return 2**26

    def initialize_from_config(self, configs: list[Any]) -> None:
        (kv_cache_config,) = configs
        layout = self._config.cache_config.get_resolved_kv_cache_layout()
        with set_current_vllm_config(self._config):
            self.connector = KVConnectorFactory.create_connector(
                self._config, KVConnectorRole.WORKER, kv_cache_config
            )
            tensors = allocate_kv_cache(kv_cache_config, torch.device("cpu"), layout)
            with self.as_this_process():
                self._glue = ActiveKVConnector(self._config, tensors)
        self.cache = KVCache(list(tensors.values()))

    def get_kv_connector_handshake_metadata(self) -> dict[tuple[int, int], Any]:
        return {(0, 0): self.connector.get_handshake_metadata()}

    def execute_model(self, scheduler_output: Any) -> Any:
        scheduled = copy.copy(scheduler_output)
        # As it would cross to another process: the worker must not share the scheduler's objects.
        scheduled.kv_connector_metadata = copy.deepcopy(scheduled.kv_connector_metadata)
        batch = self._batch(scheduled)
        with self.as_this_process():
            if not batch:
                self.launch(batch)
                return copy.copy(self._glue.no_forward(scheduled))
            self._glue.pre_forward(scheduled)
            self.launch(batch)
            self._glue.finish_forward()
            take_transfer_results = self._glue.transfer_results_taker()
            output = ModelRunnerOutput(
                req_ids=[work.request_id for work in batch],
                sampled_token_ids=[[model.SAMPLED_TOKEN] * work.samples for work in batch],
                kv_connector_output=self._glue.post_forward(scheduled.finished_req_ids),
            )
        self.wait_for_device()
        if take_transfer_results:
            with self.as_this_process():
                take_transfer_results(output)
        return output

    def _batch(self, scheduled: Any) -> list[Work]:
        starts = {}
        for new in scheduled.scheduled_new_reqs:
            self._requests[new.req_id] = list(new.prompt_token_ids), list(new.block_ids[0])
            starts[new.req_id] = new.num_computed_tokens
        cached = scheduled.scheduled_cached_reqs
        for index, request_id in enumerate(cached.req_ids):
            if new_blocks := cached.new_block_ids[index]:
                self._requests[request_id][1].extend(new_blocks[0])
            starts[request_id] = cached.num_computed_tokens[index]
        return [
            Work(
                request_id, *self._requests[request_id], starts[request_id], starts[request_id] + n
            )
            for request_id, n in scheduled.num_scheduled_tokens.items()
        ]


class RigExecutor(Executor):
    def _init_executor(self) -> None:
        self.worker = Worker(self.vllm_config)

    def collective_rpc(
        self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None, **_: Any
    ) -> list[Any]:
        if method in _WITHOUT_EFFECT:
            return []
        if not hasattr(self.worker, str(method)):
            raise RigError(f"vLLM's API has moved: the rig's worker has no `{method}`")
        with self.worker.as_this_process():
            return [getattr(self.worker, method)(*args, **(kwargs or {}))]

    def execute_model(self, scheduler_output: Any, non_block: bool = False) -> Any:
        output = self.kv_output_aggregator.aggregate([self.worker.execute_model(scheduler_output)])
        if not non_block:
            return output
        future: Future[Any] = Future()
        future.set_result(output)
        return future

    def check_health(self) -> None:
        pass

    def shutdown(self) -> None:
        if self.worker.connector:
            with self.worker.as_this_process():
                self.worker.connector.shutdown()
