"""The built-in adapters of Mooncake's connectors hold transfers back, and fail them."""

import threading
import time

import pytest

from gen.findings import installed
from gen.rig import factory, loading
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation
from gen.rig.monitors import bounds, tables
from gen.run.deployments import judging, replay, reproductions
from gen.run.deployments.saved import Reproduction

pytestmark = pytest.mark.connector("mooncake", releases=["0.36.0"])
PAIRS = ["mooncake-request", "mooncake-layerwise", "mooncake-pull"]
TARGETS = {
    label: Target(config) for e in factory.table().values() for label, config in e.configs.items()
}


def new_cluster(label, deployment=None):
    cluster = loading.load("contract", TARGETS[label])()
    cluster.deployment = deployment
    return cluster


def hold_a_load(cluster, label):
    cluster.start(pair=label in PAIRS)
    if label not in PAIRS:
        cluster.warm_up("a")
    cluster.router.submit("a")
    if label in PAIRS:
        cluster.catch_up(a="finished")
        cluster.router.hand_off("a")
    for engine in cluster.engines * 4:
        engine.step()
    assert cluster.calls_of("a").is_loading
    assert not cluster.calls_of("a").landed


@pytest.mark.parametrize("label", [*PAIRS, "mooncake-store"])
def test_a_load_waits_until_it_is_released(label):
    with new_cluster(label) as cluster:
        hold_a_load(cluster, label)
        cluster.settle()
        assert cluster.calls_of("a").landed == 1


def test_a_table_that_a_slow_sender_loop_prunes_is_no_leak(monkeypatch):
    left = []
    monkeypatch.setattr(bounds, "unbounded", lambda ids, *_: left.extend(tables.entries(ids)) or [])
    with new_cluster("mooncake-layerwise") as cluster:
        hold_a_load(cluster, "mooncake-layerwise")
        handler = cluster.prefill.worker.connector.connector_worker._layerwise_request_handler
        retire = handler.retire
        handler.retire = lambda *args: time.sleep(0.2) or retire(*args)
        cluster.settle()
        assert cluster.calls_of("a").landed == 1 and not left


@pytest.mark.parametrize("label", ["mooncake-request", "mooncake-pull", "mooncake-store"])
def test_a_held_load_can_be_failed(label):
    with new_cluster(label) as cluster:
        hold_a_load(cluster, label)
        cluster.transfers.fail("a")
        cluster.settle()
        assert str(cluster.engines[-1].answers_by_name["a"].finish_reason) == "error"


def test_a_read_that_moves_nothing_breaks_right_kv(monkeypatch):
    engine = "gen.rig.adapters.mooncake.transfer._Engine"
    monkeypatch.setattr(f"{engine}.batch_transfer_sync_read", lambda *_: 0)
    with new_cluster("mooncake-pull") as cluster:
        hold_a_load(cluster, "mooncake-pull")
        with pytest.raises(PropertyViolation, match="RightKV is broken in the decode worker"):
            cluster.settle()


@pytest.mark.parametrize("label", PAIRS)
def test_a_peer_with_larger_blocks_is_refused(label):
    with new_cluster(label, Deployment(block_size=(32, 64))) as cluster:
        cluster.start(pair=True)
        cluster.router.submit("a")
        assert cluster.settler.judge_liveness()
        assert str(cluster.decode.answers_by_name["a"].finish_reason) == "error"
        cluster.journal.raise_violations()


def test_a_master_comes_back_empty_and_stores_again():
    deployment = Deployment(fault=("batch_get_into_multi_buffers", 1, "down"))
    with new_cluster("mooncake-store", deployment) as cluster:
        cluster.start()
        cluster.warm_up("a")
        cluster.router.submit("a")
        cluster.settle()
        assert str(cluster.engine.answers_by_name["a"].finish_reason) == "error"
        assert any(each.landed for each in cluster.engine.calls.values())


@pytest.mark.parametrize("lookup", ["sync", "async", "prefetch"])
def test_a_reset_by_d_is_a_fault_for_what_p_has_looked_up(lookup):
    deployment = Deployment(options={"reset_connector": True, "lookup": lookup})
    with new_cluster("mooncake-store", deployment) as cluster:
        cluster.start(pair=True)
        cluster.warm_up("a")
        cluster.router.submit("a")
        cluster.prefill.step()
        assert not cluster.journal.excused
        assert lookup != "sync" or cluster.calls_of("a").is_loading
        cluster.decode.preempt()
        cluster.decode.step()
        assert cluster.journal.excused == {"a"}
        cluster.settle()


def test_a_failed_load_on_a_layerwise_p_is_a_known_finding():
    subject = installed.by_name()["MultiConnector:mooncake-with-store"]
    deployment = Deployment(fault=("batch_get_into_multi_buffers", 1, "fails"))
    steps = "cluster.start(pair=True)", "cluster.warm_up('a')", "router.submit('a')"
    run = Reproduction(subject.name, deployment, (*steps, "cluster.settle()"))
    case = reproductions.as_case(run, subject, "a-random-run")
    record = replay.run(case, subject.load())
    found = {judging.finding_behind(each, case, record) for each in record.all_violations}
    assert found == {"mooncake-layerwise-holds-a-loading-request"}


def test_the_store_leaves_no_thread():
    with new_cluster("mooncake-store") as cluster:
        before = set(threading.enumerate())
        hold_a_load(cluster, "mooncake-store")
        started = set(threading.enumerate()) - before
    for thread in started:
        thread.join(10)
    assert len(started) == 4
    assert not any(each.is_alive() for each in started)


def test_a_layers_write_waits_for_the_pass_that_computes_it(cluster):
    cluster.deployment = Deployment()
    cluster.start(transfer_mode="layerwise")
    cluster.warm_up()
    cluster.router.submit("a")
    cluster.router.hand_off("a")
    cluster.decode.step()
    cluster.decode.step()
    cluster.network.deliver_pulls()
    cluster.prefill.begin_step()
    cluster.prefill.launch()
    assert cluster.network.layers
    cluster.network.move_bytes("a")
    cluster.network.move_bytes("a")
    cluster.settle()
