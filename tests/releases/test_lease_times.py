"""The times that the solver starts from are those of the real connector."""

import importlib

import pytest

from kvspec.timing.deployment import RELEASE, Deployment

pytestmark = pytest.mark.connector("nixl-pull", releases=[RELEASE])


@pytest.mark.parametrize("lease", [5, 29, 100])
def test_the_connector_derives_the_same_times(cluster, lease):
    cluster.start(kv_lease_duration=lease)
    ours, worker = Deployment(lease), cluster.decode.worker.connector.connector_worker
    scheduler = cluster.decode.core.scheduler.connector.connector_scheduler
    glue = importlib.import_module("vllm.v1.worker.gpu.kv_connector")
    assert scheduler._heartbeat_interval == ours.heartbeat_interval
    assert worker._lease_extension == ours.extension
    assert worker._lease_safety_margin == float(ours.margin)
    assert ours.polling_window == glue._POLL_ACTIVE_WINDOW_S
