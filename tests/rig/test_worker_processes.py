"""The orders of events that an engine has only when its workers are processes."""

import contextlib

import pytest

from gen.rig.journal import PropertyViolation
from tests.rig.driving import load, prefill, started


def test_a_step_that_waits_takes_requests_and_aborts_for_a_second(cluster):
    started(cluster, prefill_blocks=2)
    cluster.router.submit("a")
    with cluster.prefill.forward_pass():
        cluster.router.submit("b")
        cluster.router.abort("a")
        assert "prefill.b" not in cluster.view()
        cluster.prefill.take_inputs()
        assert cluster.view()["prefill.b"] == "waiting" and "prefill.a" not in cluster.view()
        cluster.wait(lease_sixths=1)
        cluster.router.submit("c")
        cluster.prefill.take_inputs()
        assert "prefill.c" not in cluster.view()
    cluster.settle()


def test_no_input_overtakes_a_call_that_must_wait_for_the_step(cluster):
    started(cluster)
    cluster.router.submit("a")
    with cluster.prefill.forward_pass():
        cluster.prefill.preempt()
        cluster.router.submit("b")
        cluster.prefill.take_inputs()
        assert cluster.view()["prefill.a"] == "running" and "prefill.b" not in cluster.view()
    assert cluster.view()["prefill.b"] == "waiting"


@pytest.mark.parametrize("takes_inputs", [False, True])
def test_a_connector_that_expects_no_request_in_a_step_crashes(cluster, monkeypatch, takes_inputs):
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl import NixlConnector

    def between_steps_only(self, request, on_new_request=NixlConnector.on_new_request):
        assert not cluster.prefill.is_in_step
        on_new_request(self, request)

    started(cluster)
    monkeypatch.setattr(NixlConnector, "on_new_request", between_steps_only)
    cluster.router.submit("a")
    with cluster.prefill.forward_pass():
        cluster.router.submit("b")
        if takes_inputs:
            cluster.prefill.take_inputs()
    crash = pytest.raises(PropertyViolation, match=r"NoCrash .* in between_steps_only")
    with crash if takes_inputs else contextlib.nullcontext():
        cluster.journal.raise_violations()


def test_a_poll_between_steps_keeps_its_results_for_the_next_one(cluster, monkeypatch):
    started(cluster)
    load(cluster, "a")
    cluster.network.move_bytes("a")
    cluster.decode.poll()
    assert (
        cluster.view()["decode.a"] == "loading"
        and not cluster.decode.received & cluster.decode.live
    )
    worker = cluster.decode.worker.connector.connector_worker
    assert not worker._recving_transfers
    cluster.decode.step()
    assert "decode hears a received" in cluster.journal.take_signals()
    cluster.settle()


def test_a_connector_that_cannot_bear_a_poll_between_steps_crashes(cluster, monkeypatch):
    started(cluster)
    prefill(cluster, "a")
    connector = cluster.prefill.worker.connector
    monkeypatch.setattr(
        connector,
        "get_block_ids_with_load_errors",
        lambda: connector._get_connector_metadata() and set(),
    )
    cluster.prefill.step()
    cluster.journal.raise_violations()
    cluster.prefill.poll()
    with pytest.raises(PropertyViolation, match="NoCrash is broken in the prefill worker"):
        cluster.settle()


def test_workers_stop_polling_when_no_step_has_run_for_a_second(cluster, monkeypatch):
    started(cluster)
    prefill(cluster, "a")
    polls = []
    monkeypatch.setattr(
        cluster.prefill.worker._glue, "poll", lambda: polls.append(cluster.clock.now)
    )
    cluster.prefill.poll()
    cluster.advance(sixty_fourths=65)
    cluster.prefill.poll()
    assert len(polls) == 1
