"""What vLLM's API server does with an engine's outputs: decode them, and log the statistics."""

import copy
import importlib
import json
from typing import Any
from unittest import mock

import prometheus_client
from vllm.v1.engine import EngineCoreOutputs
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder

from gen.rig.factory.source import vllm_has

_metrics: Any = vllm_has("distributed/kv_transfer/kv_connector/v1/metrics.py") and (
    importlib.import_module("vllm.distributed.kv_transfer.kv_connector.v1.metrics")
)
_Prometheus: Any = getattr(_metrics, "KVConnectorProm", None) or (
    getattr(_metrics, "KVConnectorPrometheus", None)
)


class ApiServer:
    def __init__(self, vllm_config: Any) -> None:
        self._encoder, self._decoder = MsgpackEncoder(), MsgpackDecoder(EngineCoreOutputs)
        self._logging: Any = _metrics and _metrics.KVConnectorLogging(
            vllm_config.kv_transfer_config
        )
        self._earlier_stats: Any = None
        # Each server has a registry of its own.
        register = prometheus_client.CollectorRegistry(auto_describe=True).register
        with mock.patch.object(prometheus_client.REGISTRY, "register", register):
            labels = ["model_name", "engine"], {0: ["model", "0"]}
            self._prometheus = _Prometheus and _Prometheus(vllm_config, *labels)

    def receive(self, sent: Any) -> list[Any]:
        """The outputs in an EngineCoreOutputs, as a client gets them."""
        received = self._decoder.decode(self._encoder.encode(sent))
        if stats := getattr(received.scheduler_stats, "kv_connector_stats", None):
            self._record(stats)
        for output in received.outputs:
            as_json = json.dumps(output.kv_transfer_params, allow_nan=False)
            output.kv_transfer_params = json.loads(as_json)
        return list(received.outputs)

    def _record(self, stats: dict[str, Any]) -> None:
        """The log's interval may end after any step, so this tries a step alone, and two."""
        if self._prometheus:
            self._prometheus.observe(copy.deepcopy(stats), 0)
        for interval in [stats], [self._earlier_stats or stats, stats]:
            for each in interval:
                self._logging.observe(copy.deepcopy(each))
            self._logging.log(log_fn=lambda *_: None)
        self._earlier_stats = stats
