"""The rig's own guarantees for vLLM's MooncakeConnector, and what no generated test shows."""

import threading
import time
from unittest import mock

import psutil
import pytest

from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from gen.rig.monitors import tables
from model.lang import loader
from model.run.catalogue import read_findings

pytestmark = pytest.mark.connector("mooncake")
SPEC = loader.find("mooncake")
with_layerwise_mode = pytest.mark.connector(
    "mooncake", releases=loader.load(SPEC).toured_on("layerwise")
)


def bring_to_the_write(cluster, **settings):
    cluster.start(**settings)
    cluster.router.hand_off("a")
    cluster.decode.step()
    cluster.network.deliver_pulls()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.prefill.step()


def layers_that_match(cluster):
    sides = [(e.worker.cache.tensors, e.block_owners) for e in (cluster.prefill, cluster.decode)]
    source, target = ([layer[min(owners)] for layer in layers] for layers, owners in sides)
    return [a.equal(b) for a, b in zip(source, target, strict=True)]


def test_the_transfer_engine_moves_the_bytes(cluster):
    bring_to_the_write(cluster)
    assert layers_that_match(cluster) == [False, False]
    cluster.network.move_bytes("a")
    assert layers_that_match(cluster) == [True, True]
    cluster.settle()


@with_layerwise_mode
def test_each_layer_moves_alone_and_the_ack_follows_the_last(cluster):
    bring_to_the_write(cluster, transfer_mode="layerwise")
    cluster.network.move_bytes("a", layer=1)
    assert layers_that_match(cluster) == [False, True]
    assert not cluster.network.acks
    cluster.network.move_bytes("a", layer=0)
    assert layers_that_match(cluster) == [True, True]
    assert cluster.network.acks == ["a"]
    cluster.settle()


@with_layerwise_mode
def test_an_ack_before_the_last_layer_breaks_right_kv(cluster):
    cluster.start(transfer_mode="layerwise")
    handler = cluster.prefill.worker.connector.connector_worker._layerwise_request_handler
    schedule = handler.schedule_completion_ack
    handler.schedule_completion_ack = lambda *args: schedule(*args[:3])  # without the writes
    cluster.router.hand_off("a")
    cluster.decode.step()
    cluster.network.deliver_pulls()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.network.move_bytes("a", layer=0)
    cluster.network.deliver_acks()
    cluster.decode.step()
    cluster.decode.step()
    with pytest.raises(PropertyViolation, match="RightKV is broken in the decode worker"):
        cluster.settle()


@with_layerwise_mode
def test_a_placeholder_that_later_steps_drop_is_no_leak(cluster, monkeypatch):
    """However late the sender loop takes what a step has left it, no table needs measuring."""

    def nothing_to_measure(ids, *_):
        assert not tables.entries(ids)
        return []

    cluster.start(transfer_mode="layerwise")
    handler = cluster.prefill.worker.connector.connector_worker._layerwise_request_handler
    retire = handler.retire
    handler.retire = lambda *args: time.sleep(0.1) or retire(*args)
    monkeypatch.setattr("gen.rig.monitors.bounds.unbounded", nothing_to_measure)
    cluster.router.hand_off("a")
    cluster.router.lose("a")
    cluster.decode.step()
    cluster.network.deliver_pulls()
    assert cluster.view()["prefill.transfers"] == ["a"]
    cluster.settle()
    assert "prefill.transfers" not in cluster.view()


@pytest.mark.connector("mooncake", releases=["0.34.0"])
def test_it_refuses_what_a_release_lacks(vllm_is_loaded):
    with vllm_is_loaded() as cluster, pytest.raises(RigError, match="has no layerwise mode"):
        cluster.start(transfer_mode="layerwise")
    with vllm_is_loaded() as cluster:
        bring_to_the_write(cluster)
        with pytest.raises(RigError, match="does not notice a lost connection"):
            cluster.network.lose_connection("a")


def test_a_pull_after_an_abort_leaks_where_the_catalogue_says(cluster, kv_release):
    """The finding's traces come from the newest release, which has no such leak."""
    finding = next(f for f in read_findings(SPEC) if f.name == "cancelled-prefill-strands-pull")
    cluster.start(chunks=2)
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.decode.step()
    cluster.router.abort("a")
    cluster.prefill.abort("a")
    cluster.prefill.step()
    cluster.settler.judge()
    leaks = "CleanAtRest" in cluster.journal.violations
    cluster.journal.violations.clear()
    assert leaks == ("CleanAtRest" in finding.breaks_on(kv_release))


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


@with_layerwise_mode
def test_two_samples_fail_one_and_leak_its_block_in_layerwise_mode(cluster):
    """The model has children only in request mode."""
    cluster.start(prefill_blocks=2, decode_blocks=2, transfer_mode="layerwise")
    cluster.router.submit("a", sibling="b")
    with pytest.raises(PropertyViolation) as raised:
        cluster.settle()
    broken = {each.property for each in raised.value.violations}
    assert broken == {"NoFailureWithoutFault", "FreedWithoutTimeout", "BlocksFreed"}
