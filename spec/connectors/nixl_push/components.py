"""The classes of push mode that a step can name."""

from model import Component
from spec.vllm.components import CONNECTORS, ITS_SCHEDULER, ITS_WORKER

_NIXL = f"{CONNECTORS}.nixl"
PUSH_WORKER = Component(f"{_NIXL}.push_worker:NixlPushConnectorWorker", by=ITS_WORKER)
PUSH_SCHEDULER = Component(f"{_NIXL}.push_scheduler:NixlPushConnectorScheduler", by=ITS_SCHEDULER)
