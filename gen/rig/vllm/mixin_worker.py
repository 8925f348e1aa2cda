"""The worker for releases whose GPU model runner has only KVConnectorModelRunnerMixin."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from vllm.config import set_current_vllm_config
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.forward_context import set_forward_context
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.kv_connector_model_runner_mixin import KVConnectorModelRunnerMixin as Mixin

from gen.rig import model
from gen.rig.model import Work
from gen.rig.vllm.executor import SpecWorker
from gen.rig.vllm.internals import call_with_known

_SAMPLES_ARE_ARRAYS = "ndarray" in str(ModelRunnerOutput.__annotations__["sampled_token_ids"])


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
        sampled = [[model.SAMPLED_TOKEN] * work.samples for work in batch]
        return lambda: ModelRunnerOutput(
            req_ids=[work.request_id for work in batch],
            req_id_to_index={work.request_id: index for index, work in enumerate(batch)},
            sampled_token_ids=[np.array(s, int) for s in sampled]
            if _SAMPLES_ARE_ARRAYS
            else sampled,
            logprobs=None,
            prompt_logprobs_dict={},
            pooler_output=[],
            kv_connector_output=kv_connector_output,
        )
