"""OffloadingConnector, alone and beside NIXL: the adapters' own checks fire, and both can hit."""

import pytest

from gen.rig import environment
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation

RECENT = [f"0.{minor}.0" for minor in range(29, 36)]
offloading = pytest.mark.connector("offloading", releases=RECENT)
# On 0.29.0 the NIXL child keeps the id of a request that it did not load.
multi = pytest.mark.connector("multi", releases=RECENT[1:])


def broken(cluster):
    with pytest.raises(PropertyViolation) as caught:
        cluster.settle()
    return {each.property for each in caught.value.violations}


@offloading
def test_without_the_fence_a_store_saves_the_next_request(cluster, monkeypatch):
    cluster.start()
    monkeypatch.setattr(cluster.engine.worker.connector.connector_worker.worker, "wait", len)
    cluster.router.submit("a")
    cluster.router.submit("b")
    cluster.engine.step()
    cluster.engine.step()
    assert broken(cluster) == {"RightKV", "NoUseAfterFree"}


@offloading
def test_a_hit_is_decoded_from_the_bytes_in_the_tier(cluster):
    if environment.device() != "cpu":
        pytest.skip("it changes the pages of the worker that stands in on a CPU")
    cluster.start()
    cluster.warm_up("a")
    cluster.engine.worker.connector.connector_worker.worker._pages.clear()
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


def both_hit(cluster, first):
    cluster.start(first=first)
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


@multi
@pytest.mark.parametrize("settings", [{"first": "lmcache"}, {"decode_ranks": 2}])
def test_multi_refuses_what_it_cannot_drive(cluster, settings):
    with pytest.raises(RigError, match=next(iter(settings))):
        cluster.start(**settings)
