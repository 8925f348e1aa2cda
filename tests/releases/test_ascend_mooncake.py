"""vllm-ascend's real connector: the rig itself, and the proposals."""

import socket
import threading

import psutil
import pytest

from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import PropertyViolation
from tests.releases import replaying

RC, FINAL = "ascend-0.13.0rc1", "ascend-0.13.0"
pytestmark = pytest.mark.connector("ascend-mooncake")
only_rc = pytest.mark.connector("ascend-mooncake", releases=[RC])
only_final = pytest.mark.connector("ascend-mooncake", releases=[FINAL])


@pytest.fixture
def module(vllm_is_loaded):
    from gen.rig.adapters.ascend_mooncake import npu

    return npu.connector_module()


def replay(cluster, trace, window=None):
    try:
        replaying.replay(cluster, trace, window)
    except PropertyViolation as error:
        return {each.property: each.component for each in error.violations}
    return {}


def serve(cluster, name="a"):
    cluster.router.submit(name)
    cluster.run_to_rest()


# The rig


def test_it_refuses_to_start_beside_another_interface(vllm_is_loaded, module, monkeypatch):
    loopback = psutil.net_if_stats()["lo"]
    interfaces = {"lo": loopback, "eth0": loopback, "tunl0": loopback._replace(flags="noarp")}
    monkeypatch.setattr(psutil, "net_if_stats", lambda: interfaces)
    monkeypatch.setattr(module, "global_te", None)
    with vllm_is_loaded() as cluster, pytest.raises(RigError, match="would listen on eth0:"):
        cluster.start()


def test_a_cluster_leaves_no_thread_or_socket_behind(vllm_is_loaded):
    with vllm_is_loaded() as cluster:
        cluster.start()
        serve(cluster)
        cluster.router.submit("b")
        cluster.prefill.step()
        cluster.router.hand_off("b")
        cluster.decode.step()  # The receiving thread has now stopped.
        port = cluster.router.params_of("b")["remote_port"]
        assert sum("KVCache" in thread.name for thread in threading.enumerate()) == 2
    assert not any("KVCache" in thread.name for thread in threading.enumerate())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_the_kv_comes_from_the_transfer_engine(cluster, module, monkeypatch):
    monkeypatch.setattr(module.TransferEngine, "batch_transfer_sync_read", lambda *_: 0)
    cluster.start()
    serve(cluster)
    with pytest.raises(PropertyViolation, match="RightKV"):
        cluster.journal.raise_violations()


def test_a_read_that_fails_by_itself_is_a_rig_error(cluster, module, monkeypatch):
    monkeypatch.setattr(module.TransferEngine, "batch_transfer_sync_read", lambda *_: -7)
    cluster.start()
    with pytest.raises(RigError, match="status -7"):
        serve(cluster)


def test_no_window_is_open_in_an_ordinary_hand_off(cluster):
    cluster.start()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.wait(lease_sixths=5)
    cluster.router.hand_off("a")
    cluster.decode.step()
    for move in (cluster.network.move_bytes, cluster.network.deliver_done):
        move("a")
        for window in cluster.windows.keys() - {"ReadEnds"}:
            with pytest.raises(WindowMissed):
                cluster.assert_window(window)


# "Done" before the hold, and the proposals

DONE_BEFORE_HOLD = "done-after-force-free.done-needs-hold"


def test_done_can_beat_the_hold_and_every_release_copes(cluster, kv_release):
    unrelated = (
        {"CleanAtRest": "decode worker"} if kv_release == RC else {}
    )  # receiver-keeps-every-id
    assert replay(cluster, DONE_BEFORE_HOLD, "DoneBeforeHold") == unrelated


@pytest.fixture
def propose(module, monkeypatch):
    """Give P a changed tracker, and D one without receiver-keeps-every-id."""

    class KeepsNoIds(module.KVCacheTaskTracker):
        def update_done_task_count(self, request_id):
            super().update_done_task_count(request_id)
            self.record_finished_requests.clear()

    def install(proposal):
        trackers = [type("Proposed", (proposal, module.KVCacheTaskTracker), {})(), KeepsNoIds()]
        monkeypatch.setattr(module, "KVCacheTaskTracker", lambda: trackers.pop(0))

    return install


class DoneNeedsHold:
    def update_done_task_count(self, request_id):
        if request_id in self.delayed_free_requests:
            super().update_done_task_count(request_id)


class RememberForceFreed:
    def __init__(self):
        super().__init__()
        self.force_freed = set()

    def _retrieve_expired_requests(self):
        expired = super()._retrieve_expired_requests()
        self.force_freed |= expired
        return expired

    def update_done_task_count(self, request_id):
        if request_id in self.force_freed:
            self.force_freed.remove(request_id)
        else:
            super().update_done_task_count(request_id)


@only_rc
@pytest.mark.parametrize(
    ("proposal", "trace", "broken"),
    [
        (DoneNeedsHold, "done-after-force-free", {}),
        (DoneNeedsHold, DONE_BEFORE_HOLD, {"FreedWithoutTimeout": "prefill scheduler"}),
        (RememberForceFreed, "done-after-force-free", {}),
        (RememberForceFreed, DONE_BEFORE_HOLD, {}),
        (
            RememberForceFreed,
            "done-after-force-free.remember-force-freed",
            {"CleanAtRest": "prefill worker"},
        ),
    ],
)
def test_a_rejected_draft_does_what_the_model_says(cluster, propose, proposal, trace, broken):
    propose(proposal)
    assert replay(cluster, trace) == broken


def test_no_release_keeps_a_force_freed_id(cluster):
    assert replay(cluster, "done-after-force-free.remember-force-freed") == {}


@only_final
def test_tracking_first_cures_the_outrun(cluster, module, monkeypatch):
    class TracksFirst(module.MooncakeConnectorWorker):
        def start_load_kv(self, metadata):
            if self.kv_recv_thread:
                while metadata.reqs_in_batch:
                    self.kv_recv_thread.task_tracker.add_req_to_process(
                        metadata.reqs_in_batch.pop()
                    )
            super().start_load_kv(metadata)

    monkeypatch.setattr(module, "MooncakeConnectorWorker", TracksFirst)
    assert replay(cluster, "read-outruns-tracking", "ReadOutrunsStep") == {}
