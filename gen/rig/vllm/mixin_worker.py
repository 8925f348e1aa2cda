"""The worker for releases whose GPU model runner has only KVConnectorModelRunnerMixin."""

import copy
from collections.abc import Callable
from typing import Any

from vllm.config import set_current_vllm_config
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.forward_context import set_forward_context
from vllm.v1.worker.kv_connector_model_runner_mixin import KVConnectorModelRunnerMixin as Mixin

from gen.rig.model import Work
from gen.rig.vllm.executor import SpecWorker, sampled_output
from gen.rig.vllm.internals import call_with_known


class Worker(SpecWorker):
    def initialize_from_config(self, configs: list[Any]) -> None:
        kv_cache_config = configs[self.rank]
        with set_current_vllm_config(self.config):
            self.connector = call_with_known(
                KVConnectorFactory.create_connector,
                config=self.config,
                role=KVConnectorRole.WORKER,
                kv_cache_config=kv_cache_config,
            )
            layers, self.cache = self.allocate(kv_cache_config.num_blocks)
            with self.as_this_process():
                self.connector.register_kv_caches(layers)

    def get_kv_connector_handshake_metadata(self) -> dict[int, Any] | None:
        metadata = self.connector.get_handshake_metadata()
        return metadata and {self.rank: metadata}

    def run(self, scheduled: Any, batch: list[Work]) -> Callable[[], Any]:
        with self.as_this_process():
            if not batch:
                empty = copy.copy(Mixin.kv_connector_no_forward(scheduled, self.config))
                return lambda: empty
            with (
                set_forward_context(None, self.config),
                Mixin.maybe_get_kv_connector_output(scheduled) as kv_connector_output,
            ):
                self.launch()
        return lambda: sampled_output(batch, kv_connector_output)
