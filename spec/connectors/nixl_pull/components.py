"""The classes of vLLM's nixl package that a step can name."""

from model import Component
from spec.vllm.components import CONNECTORS, ITS_SCHEDULER, ITS_WORKER

_NIXL = f"{CONNECTORS}.nixl"
BASE_WORKER = Component(f"{_NIXL}.base_worker:NixlBaseConnectorWorker", by=ITS_WORKER)
PULL_WORKER = Component(f"{_NIXL}.pull_worker:NixlPullConnectorWorker", by=ITS_WORKER)
PULL_SCHEDULER = Component(f"{_NIXL}.pull_scheduler:NixlPullConnectorScheduler", by=ITS_SCHEDULER)
