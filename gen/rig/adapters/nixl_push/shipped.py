"""The installed vLLM's classes for push mode, under short names for the fixes to subclass."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.nixl import (
    connector,
    push_scheduler,
    push_worker,
    utils,
)

Connector: Any = connector.NixlPushConnector
Scheduler: Any = push_scheduler.NixlPushConnectorScheduler
Worker: Any = push_worker.NixlPushConnectorWorker

PAIRS_BY_TRANSFER_ID = hasattr(utils, "get_transfer_id")
