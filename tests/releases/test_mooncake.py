"""The rig's own guarantees for vLLM's MooncakeConnector, and what no generated test shows."""

import threading
from unittest import mock

import psutil
import pytest

from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation

pytestmark = pytest.mark.connector("mooncake")


def bring_to_the_write(cluster):
    cluster.start()
    cluster.router.hand_off("a")
    cluster.decode.step()
    cluster.network.deliver_pulls()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.prefill.step()
    assert cluster.view()["network.writes"] == ["a"]


def test_the_transfer_engine_moves_the_bytes(cluster):
    bring_to_the_write(cluster)
    sides = [(e.worker.cache.tensors, e.block_owners) for e in (cluster.prefill, cluster.decode)]
    source, target = ([layer[min(owners)] for layer in layers] for layers, owners in sides)
    assert not any(a.equal(b) for a, b in zip(source, target, strict=True))
    cluster.network.move_bytes("a")
    assert all(a.equal(b) for a, b in zip(source, target, strict=True))
    cluster.settle()


def test_a_write_that_moves_nothing_breaks_right_kv(cluster):
    bring_to_the_write(cluster)
    engine = "gen.rig.adapters.mooncake.transfer._Engine"
    with mock.patch(f"{engine}.batch_transfer_sync_write", return_value=0):
        cluster.network.move_bytes("a")
    with pytest.raises(PropertyViolation, match="RightKV is broken in the decode worker"):
        cluster.settle()


def test_a_cluster_ends_the_threads_of_its_loops(vllm_is_loaded):
    def loops():
        return [each for each in threading.enumerate() if "_async_loop" in each.name]

    with vllm_is_loaded() as cluster:
        bring_to_the_write(cluster)
        assert len(loops()) == 2
    assert not loops()


def test_it_refuses_to_start_beside_another_interface(cluster):
    stats = psutil.net_if_stats()
    with (
        mock.patch.object(psutil, "net_if_stats", return_value=stats | {"eth0": stats["lo"]}),
        pytest.raises(RigError, match="would listen on eth0"),
    ):
        cluster.start()


@pytest.mark.connector("mooncake", releases=["0.34.0"])
def test_a_late_pull_leaves_a_placeholder_once_p_has_stepped(cluster):
    """The finding's own test has an idle P, which on 0.34.0 forgets nothing."""
    cluster.start()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.wait(lease_sixths=13)
    cluster.prefill.submit_other_traffic()
    cluster.prefill.step()
    cluster.router.hand_off("a")
    with pytest.raises(PropertyViolation, match="reqs_need_send still names the transfer of a"):
        cluster.settle()
