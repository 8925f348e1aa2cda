"""A stand-in for a server that no test holds."""

import time

from vllm.v1.worker.gpu import kv_connector


def use_real_time(_stack):
    """By the test's clock, which stands still, a worker would spin until its next poll for ever."""
    kv_connector.time = time
