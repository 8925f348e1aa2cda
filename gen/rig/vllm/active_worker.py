"""The worker for releases whose GPU model runner has an ActiveKVConnector."""

import copy
from collections.abc import Callable
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.distributed import kv_transfer
from vllm.v1 import kv_cache_interface
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector
from vllm.v1.worker.utils import allocate_kv_cache
from vllm.v1.worker.worker_base import WorkerBase

from gen.rig.model import KVCache, Work
from gen.rig.vllm.executor import LAYERS, BaseWorker, sampled_output
from gen.rig.vllm.internals import call_with_known


class Worker(BaseWorker):
    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """Newer releases ask for this in place of get_kv_cache_spec."""
        spec = self.layer_spec(kv_cache_interface.AttentionSpec)
        return {layer: FullAttentionManager.layer_config(spec) for layer in LAYERS}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def initialize_from_config(self, configs: list[Any]) -> None:
        kv_cache_config = configs[self.rank]
        layout = self.config.cache_config.get_resolved_kv_cache_layout()
        with set_current_vllm_config(self.config):
            kv_transfer.ensure_kv_transfer_initialized(self.config, kv_cache_config)
            self.connector = kv_transfer.get_kv_transfer_group()
            tensors = allocate_kv_cache(kv_cache_config, self.device, layout)
            self._glue = call_with_known(
                ActiveKVConnector,
                vllm_config=self.config,
                kv_cache_config=kv_cache_config,
                kv_caches_dict=tensors,
                output_copy_stream=None,  # Only KV checksums are copied on it.
            )
        self.cache = KVCache(list(tensors.values()))

    def get_kv_connector_handshake_metadata(self) -> dict[tuple[int, int], Any] | None:
        metadata = self.connector.get_handshake_metadata()
        return None if metadata is None else {(0, self.rank): metadata}

    def notify_kv_cache_ready(self) -> None:
        WorkerBase.notify_kv_cache_ready(self)

    def synchronize_device(self) -> None:
        if self.stream:
            self.stream.drain()

    def run(self, scheduled: Any, batch: list[Work]) -> Callable[[], Any]:
        """Make the calls of the runner's execute_model and sample_tokens. See originals.py."""
        take_transfer_results = None
        with self.as_this_process():
            self._if_it_has("handle_preemptions", scheduled)
            if batch:
                self._glue.pre_forward(scheduled)
                self.launch()
                self._if_it_has("finish_forward")
                take_transfer_results = self._if_it_has("transfer_results_taker")
                output = sampled_output(batch, self._glue.post_forward(scheduled.finished_req_ids))
            else:
                output = copy.copy(self._glue.no_forward(scheduled))
            with_checksums = self._if_it_has("add_kv_checksums", output) or output

        def take() -> Any:
            if take_transfer_results:
                with self.as_this_process():
                    take_transfer_results(output)
            return output if with_checksums is output else with_checksums.get_output()

        return take

    def _if_it_has(self, method: str, *arguments: Any) -> Any:
        """Call a method of the glue that older releases lack."""
        return getattr(self._glue, method)(*arguments) if hasattr(self._glue, method) else None
