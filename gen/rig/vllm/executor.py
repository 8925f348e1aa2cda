"""An executor with a worker for each rank, and what a worker does alike on every release."""

import abc
import contextlib
import copy
import functools
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, ClassVar

import numpy as np
import torch
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.v1 import kv_cache_interface
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput

from gen.rig import environment, gpu, model
from gen.rig.device import Device
from gen.rig.errors import NotExercised, OutOfDate, RigError
from gen.rig.layouts import BLOCK_SIZE, Model
from gen.rig.model import KVCache, Work
from gen.rig.monitors.crashes import injected
from gen.rig.vllm import process_groups
from gen.rig.vllm.internals import call_with_known
from gen.rig.vllm.planner import Planner

LAYERS = [layer.name for layer in Model().layers]
LAYOUT = "LBHNC"
_WITHOUT_EFFECT = {
    "initialize_cache",
    "set_kv_cache_layout",
    "reset_mm_cache",
    "reset_encoder_cache",
}


class BaseWorker(abc.ABC):
    block_size = BLOCK_SIZE  # A deployment may give a worker another.
    # Whether the engine stops stepping while it holds finished blocks, unless other requests come.
    needs_traffic: ClassVar[bool] = False
    has_connector: ClassVar[bool] = True
    cache: KVCache
    # Set by the executor.
    rank: int
    model: Model
    planner: Planner  # one for all ranks
    launch: Callable[[], None]  # hands the forward pass to the device
    queue_write: Callable[[Callable[[], None]], None]  # and any other write of the KV cache
    wait_for_device: Callable[[], None]  # runs all that has been handed to it

    def __init__(self, vllm_config: Any) -> None:
        self.config = vllm_config
        self.block_size = vllm_config.cache_config.block_size
        self.ranks: int = vllm_config.parallel_config.tensor_parallel_size
        self.heads = model.HEADS // self.ranks
        self.connector: Any = None
        self.device = torch.device(environment.device())
        self.stream = gpu.Stream() if self.device.type == "cuda" else None

    @abc.abstractmethod
    def run(self, scheduled: Any, batch: list[Work]) -> Callable[[], Any]:
        """Call the connector around `launch`, as the model runner does.

        What it returns takes the output, once the device is done.
        """

    @contextlib.contextmanager
    def as_this_process(self) -> Iterator[None]:
        """A worker's connector, rank and stream are globals, and here workers share them."""
        before = kv_transfer_state._KV_CONNECTOR_AGENT
        kv_transfer_state._KV_CONNECTOR_AGENT = self.connector
        stream = self.stream.current() if self.stream else contextlib.nullcontext()
        try:
            with process_groups.as_rank(self.rank, self.ranks), stream:
                yield
        finally:
            kv_transfer_state._KV_CONNECTOR_AGENT = before

    def queue_pass(self, batch: list[Work]) -> Callable[[], None]:
        """Put the KV writes on the stream, if there is one. What it returns waits for them."""
        if not self.stream:
            return lambda: None
        if not self.cache.is_on_gpu:
            raise RigError("this connector's adapter cannot keep its KV cache on a GPU")
        if self.cache.states:
            raise NotExercised(
                "on a GPU the rig cannot check a Mamba state before it is overwritten"
            )
        return self.stream.hold(self.cache.kv_writes(batch))

    def poll_if_due(self) -> None:  # noqa: B027
        """What a worker process does between two calls. Older releases do nothing."""

    def compile_or_warm_up_model(self) -> None:  # noqa: B027
        pass

    def determine_available_memory(self) -> int:
        return 2**26

    def get_kv_cache_spec(self) -> dict[str, Any]:
        return dict.fromkeys(LAYERS, self.layer_spec(kv_cache_interface.FullAttentionSpec))

    def layer_spec(self, kind: type) -> Any:
        return call_with_known(
            kind,
            block_size=self.block_size,
            num_kv_heads=self.heads,
            head_size=model.HEAD_SIZE,
            dtype=torch.float32,
            use_mla=False,
        )

    def plan(self, scheduled: Any) -> list[Work]:
        return self.planner.plan(scheduled)


def sampled_output(batch: list[Work], kv_connector_output: Any) -> Any:
    """The model runner's output for a forward pass."""
    tokens: list[Any] = [
        [model.SAMPLED_TOKEN] * (work.samples + work.drafts - work.rejected) for work in batch
    ]
    if "ndarray" in str(ModelRunnerOutput.__annotations__["sampled_token_ids"]):
        tokens = [np.array(each, int) for each in tokens]
    return call_with_known(
        ModelRunnerOutput,
        req_ids=[work.request_id for work in batch],
        req_id_to_index={work.request_id: index for index, work in enumerate(batch)},
        sampled_token_ids=tokens,
        logprobs=None,
        prompt_logprobs_dict={},
        pooler_output=[],
        kv_connector_output=kv_connector_output,
    )


class SpecWorker(BaseWorker):
    """The base for the releases where a worker lays out its layers' tensors itself."""

    needs_traffic = True

    def allocate(self, blocks: int) -> tuple[dict[str, Any], KVCache]:
        """Each layer's tensor as the connector takes it, and the rig's view of the same memory."""
        shape = (2, blocks, self.heads, self.block_size, model.HEAD_SIZE)
        layers = {layer: torch.zeros(shape, device=self.device) for layer in LAYERS}
        return layers, KVCache([half for tensor in layers.values() for half in tensor])


class _Output(Future[Any]):
    """Nothing happens behind the engine's back: the batch runs when its output is asked for."""

    def __init__(self, wait: Callable[[], Any]) -> None:
        super().__init__()
        self._wait = functools.cache(wait)

    def result(self, timeout: float | None = None) -> Any:
        return self._wait()


class RigExecutor(Executor):
    worker_class: ClassVar[type[BaseWorker]]
    model: ClassVar[Model]
    device: Device  # set by the rig's engine

    def _init_executor(self) -> None:
        ranks = self.vllm_config.parallel_config.tensor_parallel_size
        self.workers = [self.worker_class(self._config_of(rank)) for rank in range(ranks)]
        planner = Planner(self.model, getattr(self.vllm_config, "num_speculative_tokens", 0))
        for rank, worker in enumerate(self.workers):
            worker.rank, worker.launch = rank, functools.partial(self._launch, rank)
            worker.queue_write = functools.partial(self._queue_write, rank)
            worker.wait_for_device = functools.partial(self._synchronize, rank)
            worker.model, worker.planner = self.model, planner

    @property
    def max_concurrent_batches(self) -> int:
        """Newer releases ask the configuration instead."""
        return 2 if getattr(self.vllm_config.scheduler_config, "async_scheduling", False) else 1

    def collective_rpc(
        self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None, **_: Any
    ) -> list[Any]:
        if method in _WITHOUT_EFFECT:
            return []
        if not hasattr(self.worker_class, str(method)):
            raise OutOfDate(f"vLLM's API has moved: the rig's worker has no `{method}`")
        results = []
        for worker in self.workers:
            with worker.as_this_process():
                results.append(getattr(worker, method)(*args, **(kwargs or {})))
            if worker.stream and method == "initialize_from_config":
                worker.stream.drain()  # It zeroes the cache, which the rig is about to tag.
        if method == "compile_or_warm_up_model":
            return []  # No worker has spent any time on it.
        return [_as_sent(each, f"the result of {method}") for each in results]

    def execute_model(self, scheduler_output: Any, non_block: bool = False) -> Any:
        work = self.workers[0].plan(scheduler_output)
        copies = [_as_sent(scheduler_output, "the scheduler's metadata") for _ in self.workers]

        def run_workers() -> Callable[[], Any]:
            takers = [w.run(each, work) for w, each in zip(self.workers, copies, strict=True)]
            return lambda: self._aggregate(
                [_as_sent(take(), "a worker's output") for take in takers]
            )

        self._latest = _Output(self.device.submit(work, run_workers))
        if work and hasattr(Executor, "sample_tokens"):  # A model runner keeps it for that call.
            return _Output(lambda: None) if non_block else None
        return self._latest if non_block else self._latest.result()

    def sample_tokens(self, grammar_output: Any, non_block: bool = False) -> Any:
        return self._latest if non_block else self._latest.result()

    def check_health(self) -> None:
        pass

    def shutdown(self) -> None:
        for worker in self.workers:
            if worker.stream:
                worker.stream.drain()
            if worker.connector:
                with worker.as_this_process():
                    worker.connector.shutdown()

    def _launch(self, rank: int) -> None:
        self.device.enqueue(rank, self.workers[rank].queue_pass)

    def _queue_write(self, rank: int, write: Callable[[], None]) -> None:
        self.device.queue_write(write, rank)

    def _synchronize(self, rank: int) -> None:
        self.device.synchronize(rank)

    def _config_of(self, rank: int) -> Any:
        """A worker process has its own rank, and its own layers."""
        if not rank:
            return self.vllm_config
        config = copy.copy(self.vllm_config)
        config.parallel_config = copy.copy(config.parallel_config)
        config.compilation_config = copy.copy(config.compilation_config)
        config.parallel_config.rank, config.compilation_config.static_forward_context = rank, {}
        return config

    def _aggregate(self, outputs: list[Any]) -> Any:
        has_connector = self.workers[0].connector
        return self.kv_output_aggregator.aggregate(outputs) if has_connector else outputs[0]


def _as_sent(message: Any, what: str) -> Any:
    """A copy such as another process gets. With more than one rank, each worker is one."""
    try:
        return pickle.loads(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        raise injected(pickle.PickleError(f"{what} cannot be pickled: {error}")) from error
