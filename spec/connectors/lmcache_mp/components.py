"""The classes of LMCache that a step can name with `say(..., at=...)`."""

from model import Component
from spec.vllm.components import ITS_SCHEDULER, ITS_WORKER

_VLLM, _SERVER = "lmcache.integration.vllm", "lmcache.v1.multiprocess.modules"
_ADAPTERS = f"{_VLLM}.vllm_multi_process_adapter"

CONNECTOR = Component(f"{_VLLM}.lmcache_mp_connector:LMCacheMPConnector", by=ITS_SCHEDULER)
SCHEDULER_HALF = Component(f"{_ADAPTERS}:LMCacheMPSchedulerAdapter", by=ITS_SCHEDULER)
WORKER_HALF = Component(f"{_ADAPTERS}:LMCacheMPWorkerAdapter", by=ITS_WORKER)
LOOKUPS = Component(f"{_SERVER}.lookup:LookupModule", by="server")
TRANSFERS = Component(f"{_SERVER}.lmcache_driven_transfer:LMCacheDrivenTransferModule", by="server")
