"""CleanAtRest tells a table with a bound from a leak by filling it."""

import math
from collections import deque
from unittest import mock

import pytest

from gen.rig import loading
from gen.rig.journal import PropertyViolation
from gen.rig.monitors import bounds, tables


@pytest.fixture(autouse=True)
def nothing_measured(monkeypatch):
    monkeypatch.setattr(bounds, "MOST_ABORTED", 64)
    monkeypatch.setattr(bounds, "MOST_SERVED", 32)
    with mock.patch.dict(tables.is_bounded, clear=True):
        yield


def remember_finished(cluster, table_name, bound, only=""):
    """D's scheduler half gets a table of its last finished requests."""
    half = cluster.decode.core.scheduler.connector.connector_scheduler
    table, request_finished = {}, half.request_finished
    setattr(half, table_name, table)

    def remembering(request, *args):
        if only in request.request_id:
            table[request.request_id] = None
        if len(table) > bound:
            del table[next(iter(table))]
        return request_finished(request, *args)

    half.request_finished = remembering


def leak(cluster):
    cluster.router.submit("a")
    with pytest.raises(PropertyViolation) as caught:
        cluster.settle()
    (violation,) = caught.value.violations
    assert violation.property == "CleanAtRest"
    return violation.detail


def test_a_table_that_evicts_is_no_leak(cluster):
    cluster.start()
    remember_finished(cluster, "recent", bound=10**6)
    cluster.router.submit("a")
    cluster.settle()
    (((path, _), has_bound),) = tables.is_bounded.items()
    assert path == "NixlPullConnector.connector_scheduler.recent" and has_bound


def test_a_bound_does_not_carry_over_to_another_class_at_the_same_path(vllm_is_loaded):
    with vllm_is_loaded() as cluster:
        cluster.start()
        remember_finished(cluster, "recent", bound=100)
        cluster.router.submit("a")
        cluster.settle()
    with vllm_is_loaded() as cluster:
        cluster.start()
        half = cluster.decode.core.scheduler.connector.connector_scheduler
        half.__class__ = type("Leaky", (type(half),), {})
        remember_finished(cluster, "recent", bound=math.inf)
        assert ".recent still names <a@decode>" in leak(cluster)


def test_the_same_table_without_its_bound_is_one(cluster):
    cluster.start()
    remember_finished(cluster, "recent", bound=math.inf)
    assert ".recent still names <a@decode>" in leak(cluster)


def test_offloadings_finished_ids_pass_only_because_of_their_bound(monkeypatch):
    new_cluster = loading.load("offloading")
    bound = "vllm.v1.kv_offload.cpu.manager._MAX_RECENTLY_FINISHED_REQ_IDS"
    monkeypatch.setattr(bound, 100)
    with new_cluster() as cluster:
        cluster.start()
        cluster.router.submit("a")
        cluster.settle()
    tables.is_bounded.clear()
    monkeypatch.setattr(bound, math.inf)
    with new_cluster() as cluster:
        cluster.start()
        assert "._finished_req_ids still names <a@engine>" in leak(cluster)


def test_a_bounded_table_hides_no_leak(cluster):
    cluster.start()
    remember_finished(cluster, "recent", bound=300)
    remember_finished(cluster, "stuck", bound=math.inf, only="<a>")
    assert ".stuck still names <a@decode>" in leak(cluster)


def test_a_table_that_takes_no_other_request_and_cannot_grow_is_no_leak(cluster):
    cluster.start()
    cluster.router.submit("a")
    half, first = cluster.prefill.worker.connector, cluster.prefill.request_id("a")
    half.recent, half.first = deque([first], maxlen=9), first
    cluster.settle()


def test_a_table_that_hands_its_entries_on_hides_no_leak(cluster):
    cluster.start()
    half = cluster.decode.core.scheduler.connector.connector_scheduler
    half.recent, half.older, request_finished = [], [], half.request_finished

    def remembering(request, *args):
        half.recent.append(request.request_id)
        if len(half.recent) > 500:
            half.older.append(half.recent.pop(0))
        return request_finished(request, *args)

    half.request_finished = remembering
    assert ".older still names <a@decode>" in leak(cluster)


def test_two_tables_with_different_bounds_are_no_leak(cluster):
    cluster.start()
    remember_finished(cluster, "recent", bound=100)
    remember_finished(cluster, "older", bound=400)
    cluster.router.submit("a")
    cluster.settle()


def test_a_table_that_only_an_abort_clears_is_a_leak(cluster):
    cluster.start()
    half = cluster.decode.core.scheduler.connector.connector_scheduler
    half.served, request_finished = set(), half.request_finished

    def remembering(request, *args):
        half.served.add(request.request_id)
        if request.status.name == "FINISHED_ABORTED":
            half.served.clear()
        return request_finished(request, *args)

    half.request_finished = remembering
    assert ".served still names <a@decode>" in leak(cluster)


def test_an_entry_that_is_never_evicted_is_a_leak_whichever_test_came_first(vllm_is_loaded):
    def start(cluster, pinned):
        cluster.start()
        half = cluster.decode.core.scheduler.connector.connector_scheduler
        half.pins, request_finished = {}, half.request_finished

        def remembering(request, *args):
            half.pins[request.request_id] = int(pinned in request.request_id)
            if len(half.pins) > 100:
                del half.pins[next(key for key, pins in half.pins.items() if not pins)]
            return request_finished(request, *args)

        half.request_finished = remembering

    for pinned in ("<b>", "<a>", "<b>"):
        with vllm_is_loaded() as cluster:
            start(cluster, pinned)
            if pinned == "<a>":
                assert ".pins still names <a@decode>" in leak(cluster)
            else:
                cluster.router.submit("a")
                cluster.settle()
