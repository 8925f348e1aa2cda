"""The classes of vllm-ascend that a step can name with `say(..., at=...)`."""

from model import Component
from spec.vllm.components import ITS_SCHEDULER, ITS_WORKER

_MODULE = "vllm_ascend.distributed.kv_transfer.kv_p2p.mooncake_connector"

SCHEDULER_HALF = Component(f"{_MODULE}:MooncakeConnectorScheduler", by=ITS_SCHEDULER)
TRACKER = Component(f"{_MODULE}:KVCacheTaskTracker", by=ITS_WORKER)
RECEIVER = Component(f"{_MODULE}:KVCacheRecvingThread", by="D worker")
