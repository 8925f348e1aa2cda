"""An executor with one worker, and what that worker does alike on every release."""

import abc
import contextlib
import copy
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any, ClassVar
from unittest import mock

import torch
from vllm.distributed import parallel_state
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.v1 import kv_cache_interface
from vllm.v1.executor.abstract import Executor

from gen.rig import model
from gen.rig.adapters.seams import call_with_known
from gen.rig.errors import RigError
from gen.rig.model import KVCache, Work

LAYERS = [f"model.layers.{index}.attn" for index in range(model.LAYERS)]
_WITHOUT_EFFECT = {
    "compile_or_warm_up_model",
    "initialize_cache",
    "notify_kv_cache_ready",
    "set_kv_cache_layout",
}


class BaseWorker(abc.ABC):
    block_size: ClassVar[int] = 32  # the smallest that the CPU attention backend takes
    # Whether the engine stops stepping while it holds finished blocks, unless other requests come.
    needs_traffic: ClassVar[bool] = False
    has_connector: ClassVar[bool] = True
    cache: KVCache
    # Set by the rig's engine: one launches the batch, the other returns when the device is done.
    launch: Callable[[list[Work]], None]
    wait_for_device: Callable[[], None]

    def __init__(self, vllm_config: Any) -> None:
        self.config = vllm_config
        self.connector: Any = None
        self._requests: dict[str, tuple[list[int], list[int]]] = {}

    @abc.abstractmethod
    def run(self, scheduled: Any, batch: list[Work]) -> Any:
        """Call the connector around `launch` and `wait_for_device`, as the model runner does."""

    @contextlib.contextmanager
    def as_this_process(self) -> Iterator[None]:
        """vLLM keeps a worker's connector and rank in globals, and here engines share them."""
        group = SimpleNamespace(rank_in_group=0, world_size=1)
        with (
            mock.patch.object(parallel_state, "_TP", group),
            mock.patch.object(kv_transfer_state, "_KV_CONNECTOR_AGENT", self.connector),
        ):
            yield

    def determine_available_memory(self) -> int:
        return 2**26

    def execute_model(self, scheduler_output: Any) -> Any:
        scheduled = copy.copy(scheduler_output)
        # As it would cross to another process: the worker must not share the scheduler's objects.
        scheduled.kv_connector_metadata = copy.deepcopy(scheduled.kv_connector_metadata)
        return self.run(scheduled, self._batch(scheduled))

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
            Work(each, *self._requests[each], starts[each], starts[each] + count)
            for each, count in scheduled.num_scheduled_tokens.items()
        ]


class SpecWorker(BaseWorker):
    """For the releases where a worker describes its layers, and lays out their tensors, itself."""

    needs_traffic = True

    def get_kv_cache_spec(self) -> dict[str, Any]:
        spec = call_with_known(
            kv_cache_interface.FullAttentionSpec,  # The newest release has none.
            block_size=self.block_size,
            num_kv_heads=model.HEADS,
            head_size=model.HEAD_SIZE,
            dtype=torch.float32,
            use_mla=False,
        )
        return dict.fromkeys(LAYERS, spec)

    def allocate(self, blocks: int) -> tuple[dict[str, Any], KVCache]:
        """Each layer's tensor as the connector takes it, and the rig's view of the same memory."""
        shape = (2, blocks, model.HEADS, self.block_size, model.HEAD_SIZE)
        layers = {layer: torch.zeros(shape) for layer in LAYERS}
        return layers, KVCache([half for tensor in layers.values() for half in tensor])


class RigExecutor(Executor):
    worker_class: ClassVar[type[BaseWorker]]

    def _init_executor(self) -> None:
        self.worker = self.worker_class(self.vllm_config)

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
        output = self.worker.execute_model(scheduler_output)
        if self.worker.connector:
            output = self.kv_output_aggregator.aggregate([output])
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
