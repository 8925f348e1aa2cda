"""The worker for releases whose GPU model runner has an ActiveKVConnector."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import kv_transfer
from vllm.v1 import kv_cache_interface
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.worker_base import WorkerBase

from gen.rig.layouts import Model
from gen.rig.model import Work
from gen.rig.monitors.calls import watch
from gen.rig.vllm import attention, tensors
from gen.rig.vllm.executor import LAYERS, LAYOUT, BaseWorker, sampled_output
from gen.rig.vllm.internals import call_with_known

_PRE_FORWARD = inspect.signature(ActiveKVConnector.pre_forward).parameters
_POLLS = hasattr(ActiveKVConnector, "poll")


class Worker(BaseWorker):
    # Else it zeroes new blocks before that hook, and no connector can save a block that is reused.
    handles_preemptions_first = hasattr(ActiveKVConnector, "handle_preemptions")

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """Newer releases ask for this in place of get_kv_cache_spec."""
        if self.model != Model():
            from gen.rig.vllm import layers  # Older releases lack what it imports.

            return layers.register(self.config, self.model)
        spec = self.layer_spec(kv_cache_interface.AttentionSpec)
        return {layer: FullAttentionManager.layer_config(spec) for layer in LAYERS}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return [LAYOUT]

    def initialize_from_config(self, configs: list[Any]) -> None:
        kv_cache_config = configs[self.rank]
        layout = self.config.cache_config.get_resolved_kv_cache_layout()
        with set_current_vllm_config(self.config):
            kv_transfer.ensure_kv_transfer_initialized(self.config, kv_cache_config)
            self.connector = kv_transfer.get_kv_transfer_group()
            memory_pool = getattr(self.connector, "get_mem_pool_context", lambda: None)()
            with contextlib.nullcontext() if memory_pool is None else memory_pool:
                kv_caches = tensors.allocate(self, kv_cache_config, layout)
            attention.bind_layers(self.config, kv_caches)
            self._glue = call_with_known(
                ActiveKVConnector,
                vllm_config=self.config,
                kv_cache_config=kv_cache_config,
                kv_caches_dict=kv_caches,
                output_copy_stream=torch.cuda.current_stream(),  # for KV checksums
            )
        self.cache = tensors.as_cache(self, kv_cache_config, kv_caches)
        if checksums := getattr(self._glue, "kv_checksum_worker", None):
            watch(checksums, "post_forward", before=lambda *_: self.wait_for_device())
        extra = self.config.kv_transfer_config.kv_connector_extra_config
        self._has_full_graphs = not self.connector.requires_piecewise_for_cudagraph(extra)
        self._drafts: int = self.config.num_speculative_tokens
        self._sampled: list[Work] = []

    def compile_or_warm_up_model(self) -> None:
        """Of the capture of CUDA graphs, a connector hears only the end."""
        self._if_it_has("reset_capture_state")

    def get_kv_connector_handshake_metadata(self) -> dict[tuple[int, int], Any] | None:
        metadata = self.connector.get_handshake_metadata()
        return None if metadata is None else {(0, self.rank): metadata}

    def notify_kv_cache_ready(self) -> None:
        WorkerBase.notify_kv_cache_ready(self)

    def sleep(self, level: int) -> None:
        self.connector.unregister_kv_caches()

    def wake_up(self, tags: None) -> None:
        self.connector.restore_kv_caches()

    def synchronize_device(self) -> None:
        if self.stream:
            self.stream.drain()

    def take_draft_token_ids(self) -> Any:
        drafts = [self.planner.drafts_after(work) for work in self._sampled]
        return DraftTokenIds([work.request_id for work in self._sampled], drafts)

    def poll_if_due(self) -> None:
        if _POLLS and self._glue.next_poll_time() is not None:
            with self.as_this_process():
                self._glue.poll()

    def run(self, scheduled: Any, batch: list[Work]) -> Callable[[], Any]:
        """Make the calls of the runner's execute_model and sample_tokens. See originals.py."""
        take_transfer_results = None
        with self.as_this_process():
            self._if_it_has("handle_preemptions", scheduled)
            self._update_requests(scheduled)
            if batch:
                self._execute_model(scheduled, batch)
                take_transfer_results = self._if_it_has("transfer_results_taker")
                output = self._sample_tokens(scheduled, batch)
            else:
                output = copy.copy(self._glue.no_forward(scheduled))
            with_checksums = self._if_it_has("add_kv_checksums", output) or output

        def take() -> Any:
            if take_transfer_results:
                with self.as_this_process():
                    take_transfer_results(output)
            return output if with_checksums is output else with_checksums.get_output()

        return take

    def forward(self) -> None:
        """The layers' hooks run as the pass is queued, and so before it has touched any KV."""
        self.run_layers(attend=lambda _: None)
        self.launch()

    def run_layers(self, attend: Callable[[int], None]) -> None:
        attention.run_layers(self.model.layers, attend, with_hooks=not self._replays_graph)

    def _update_requests(self, scheduled: Any) -> None:
        if blocks := scheduled.new_block_ids_to_zero:
            self.queue_write(functools.partial(self.cache.zero, blocks))
        if pairs := scheduled.kv_cache_block_copies:
            self.queue_write(functools.partial(self.cache.copy, pairs))

    def _execute_model(self, scheduled: Any, batch: list[Work]) -> None:
        """A full CUDA graph is replayed with no forward context, and runs no Python."""
        self._replays_graph = self._has_full_graphs and attention.is_uniform_decode(
            batch, scheduled.scheduled_spec_decode_tokens, self._drafts
        )
        inputs = attention.Inputs(batch, self.cache, self.device)
        keywords: dict[str, Any] = {"input_batch": inputs} if "input_batch" in _PRE_FORWARD else {}
        if "kwargs" in _PRE_FORWARD:
            keywords = inputs.as_keywords()
        if keywords and (self._replays_graph or _POLLS):
            keywords["attn_metadata"] = inputs.attn_metadata
        with contextlib.nullcontext() if self._replays_graph else inputs.context(self.config):
            self._glue.pre_forward(scheduled, **keywords)
            self.forward()
        self._if_it_has("finish_forward")

    def _sample_tokens(self, scheduled: Any, batch: list[Work]) -> Any:
        self._sampled = [work for work in batch if work.samples]
        if self._drafts and hasattr(self._glue, "finalize_step"):
            reports = self._glue.post_forward(scheduled.finished_req_ids, defer_finalize=True)
            self._glue.finalize_step()
        else:
            reports = self._glue.post_forward(scheduled.finished_req_ids)
        return sampled_output(batch, reports)

    def _if_it_has(self, method: str, *arguments: Any) -> Any:
        """Call a method of the glue that older releases lack."""
        return getattr(self._glue, method)(*arguments) if hasattr(self._glue, method) else None
