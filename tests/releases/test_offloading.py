"""OffloadingConnector, alone and beside NIXL: the adapters' own checks fire, and both can hit."""

import pytest

from gen.rig import environment
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from gen.run.releases import table

RECENT = list(table().releases_of("multi"))
SINCE_0_36 = RECENT[RECENT.index("0.36.0") :]
offloading = pytest.mark.connector("offloading", releases=RECENT)
# On 0.29.0 the NIXL child keeps the id of a request that it did not load.
multi = pytest.mark.connector("multi", releases=RECENT[1:])
with_copy_engines = pytest.mark.connector("offloading", releases=SINCE_0_36)


def broken(cluster):
    with pytest.raises(PropertyViolation) as caught:
        cluster.settle()
    return {each.property for each in caught.value.violations}


@offloading
def test_without_the_fence_a_store_saves_the_next_request(cluster, monkeypatch):
    cluster.start()
    worker = cluster.engine.worker.connector.connector_worker.worker
    monkeypatch.setattr(worker, "wait", len)
    monkeypatch.setattr(worker, "make_compute_wait", len)
    cluster.router.submit("a")
    cluster.router.submit("b")
    cluster.engine.step()
    cluster.engine.step()
    monkeypatch.undo()
    assert broken(cluster) == {"RightKV", "NoUseAfterFree"}


@offloading
def test_a_hit_is_decoded_from_the_bytes_in_the_tier(cluster, monkeypatch):
    if environment.device() != "cpu":
        pytest.skip("it leaves out a copy of the CPU's")
    cluster.start()
    with monkeypatch.context() as patches:
        patches.setattr("gen.rig.vllm.host_copy.move", lambda *_: None)
        cluster.warm_up("a")
    cluster.router.submit("a")
    assert "RightKV" in broken(cluster)


@offloading
def test_a_chunk_that_stays_pinned_is_a_leak(cluster, monkeypatch):
    cluster.start()
    cluster.warm_up("a")
    manager = cluster.engine.core.scheduler.connector.connector_scheduler.manager
    monkeypatch.setattr(manager, "complete_load", lambda *_: None)
    cluster.router.submit("a")
    assert broken(cluster) == {"CleanAtRest"}


@offloading
@pytest.mark.parametrize("settings", [{"tier_chunks": 0}, {"decode_tokens": 2}])
def test_settings_that_cannot_work_are_refused(cluster, settings):
    with pytest.raises(RigError, match="the tier needs a chunk"):
        cluster.start(**settings)


@with_copy_engines
def test_the_real_workers_flush_lets_the_host_go_on(cluster, monkeypatch):
    """The rig holds jobs back in front of that worker, and so takes this for granted."""
    from vllm.v1.kv_offload.cpu.engines.base import CopyStream

    cluster.start()
    cluster.router.submit("a")
    cluster.engine.step()
    cluster.engine.step()
    ((job_id, job),) = cluster.copier.submitted.items()
    real, calls = cluster.engine.worker.connector.connector_worker.worker._real, []
    assert job.submit()
    with monkeypatch.context() as patches:
        for kind in CopyStream.__subclasses__():
            for name in ("done", "synchronize", "make_compute_wait"):
                patches.setattr(kind, name, lambda _, name=name: calls.append(name))
        real.make_compute_wait({job_id})
    assert calls == ["make_compute_wait"]


@with_copy_engines
def test_after_a_timeout_the_real_worker_refuses_stores(cluster):
    cluster.start()
    with pytest.raises(RigError, match="needs a submitted store"):
        cluster.copier.time_out_stores()
    cluster.router.submit("a")
    cluster.engine.step()
    cluster.engine.step()
    cluster.copier.time_out_stores()
    cluster.router.submit("b")
    cluster.settle()
    assert cluster.copier.stored_prompts == []
    assert cluster.view()["tier.busy_chunks"] == 1


@with_copy_engines
def test_a_tier_that_stores_on_preemption_cannot_be_warmed_up(cluster):
    cluster.start(store_trigger="on_preemption")
    with pytest.raises(RigError, match="only a preemption"):
        cluster.warm_up("a")


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(settings, marks=pytest.mark.connector(name, releases=["0.35.0"]))
        for name, settings in [
            ("offloading", {"store_trigger": "on_preemption"}),
            ("multi", {"load_policy": "range_aware"}),
        ]
    ],
)
def test_a_setting_that_the_release_would_ignore_is_refused(cluster, settings):
    with pytest.raises(RigError, match=f"has no {next(iter(settings))}"):
        cluster.start(**settings)


def both_hit(cluster, first, **settings):
    cluster.start(first=first, **settings)
    cluster.warm_up()
    cluster.warm_up_tier("a")
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.decode.step()


@multi
@pytest.mark.parametrize(
    ("first", "loads"),
    [("nixl", {"network.reads": ["a"]}), ("offloading", {"copier.jobs": ["load a"]})],
)
def test_when_both_children_hit_only_the_first_loads(cluster, first, loads):
    both_hit(cluster, first)
    view = cluster.view()
    assert {key: view[key] for key in view.keys() & {"network.reads", "copier.jobs"}} == loads
    cluster.settle()
    assert {"decode sends release a", "decode answers a"} <= cluster.journal.take_signals()


@multi
def test_nothing_stops_a_report_from_the_child_that_was_not_chosen(cluster, monkeypatch):
    """Neither child makes one, so this test has the idle child do it."""
    both_hit(cluster, "nixl")
    cluster.network.move_bytes("a")
    cluster.decode.step()
    idle = cluster.decode.worker.connector._connectors[1].connector_worker
    reports = iter([{cluster.decode.request_id("a")}])
    monkeypatch.setattr(idle, "get_finished", lambda _: (set(), next(reports, set())))
    assert broken(cluster) == {"ReportedOnce", "NoCrash"}


@pytest.mark.connector("multi", releases=SINCE_0_36)
@pytest.mark.parametrize(("load_policy", "is_heard"), [(None, True), ("range_aware", False)])
def test_range_aware_drops_such_a_report_while_the_load_lasts(cluster, load_policy, is_heard):
    both_hit(cluster, "nixl", load_policy=load_policy)
    idle = cluster.decode.worker.connector._connectors[1].connector_worker
    idle._rejected_loads.add(cluster.decode.request_id("a"))
    cluster.decode.step()
    assert ("decode hears a received" in cluster.journal.take_signals()) == is_heard


@multi
@pytest.mark.parametrize("settings", [{"first": "lmcache"}, {"decode_ranks": 2}])
def test_multi_refuses_what_it_cannot_drive(cluster, settings):
    with pytest.raises(RigError, match=next(iter(settings))):
        cluster.start(**settings)
