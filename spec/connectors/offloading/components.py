"""The classes of vLLM's that this connector's steps stand for."""

from model import Component
from spec.vllm.components import CONNECTORS, ITS_SCHEDULER, ITS_WORKER

_PACKAGE = f"{CONNECTORS}.offloading"

SCHEDULER_HALF = Component(f"{_PACKAGE}.scheduler:OffloadingConnectorScheduler", by=ITS_SCHEDULER)
WORKER_HALF = Component(f"{_PACKAGE}.worker:OffloadingConnectorWorker", by=ITS_WORKER)
COPIER = Component("vllm.v1.kv_offload.cpu.worker:CPUOffloadingWorker")
