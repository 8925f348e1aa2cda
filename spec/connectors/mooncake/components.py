"""The classes of MooncakeConnector that a step can name with `say(..., at=...)`."""

from model import Component
from spec.vllm.components import CONNECTORS, ITS_SCHEDULER, ITS_WORKER

_MODULE = f"{CONNECTORS}.mooncake.mooncake_connector"

SCHEDULER_HALF = Component(f"{_MODULE}:MooncakeConnectorScheduler", by=ITS_SCHEDULER)
WORKER = Component(f"{_MODULE}:MooncakeConnectorWorker", by=ITS_WORKER)
HANDLER = Component(f"{_MODULE}:MooncakeLayerwiseRequestHandler", by=ITS_WORKER)
