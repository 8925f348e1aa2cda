"""A delay excuses the requests that waited for it, or behind one that did, and no other."""

import pytest

from gen.rig.journal import PropertyViolation
from tests.rig.driving import load, prefill, reason, started
from tests.rig.sabotage import rewrite


def wait_half_a_lease(cluster):
    """The network is prompt with the heartbeats."""
    for _ in range(3):
        cluster.decode.keep_turning()
        cluster.network.deliver_notifications()
        cluster.wait(lease_sixths=1)


def read_a_while_the_router_sits_on_b(cluster):
    started(cluster, prefill_blocks=2, decode_blocks=2)
    load(cluster, "a")
    prefill(cluster, "b")
    wait_half_a_lease(cluster)
    wait_half_a_lease(cluster)


def test_the_real_connector_serves_a_while_the_router_sits_on_b(cluster):
    read_a_while_the_router_sits_on_b(cluster)
    cluster.settle()
    assert cluster.journal.excused == {"b"} and reason(cluster, "a") == "length"


def test_a_connector_may_not_fail_a_while_the_router_sits_on_b(cluster, monkeypatch):
    rewrite(
        monkeypatch,
        "connector_worker._is_remote_read_expired",
        "self._remote_leases.get((remote.engine_id, remote.request_id), -math.inf),",
        "-math.inf,",
    )
    read_a_while_the_router_sits_on_b(cluster)
    with pytest.raises(PropertyViolation, match=r"NoFailureWithoutFault .*<a@decode>"):
        cluster.settle()


def test_the_router_also_delays_what_queues_behind_the_request(cluster):
    started(cluster)
    prefill(cluster, "a")
    cluster.router.submit("b")
    wait_half_a_lease(cluster)
    assert cluster.journal.excused == {"a", "b"}


def test_a_slow_notification_delays_only_the_request_that_it_names(cluster):
    started(cluster, prefill_blocks=2, decode_blocks=2)
    load(cluster, "a")
    load(cluster, "b")
    cluster.network.move_bytes("a")
    for _ in range(3):
        cluster.decode.keep_turning()
        for agent in cluster.network.agents.values():
            heartbeats = [each for each in agent.in_flight if each.payload.startswith(b"HB:")]
            agent.unread += heartbeats
            agent.in_flight[:] = [each for each in agent.in_flight if each not in heartbeats]
        cluster.wait(lease_sixths=1)
    assert cluster.journal.excused == {"a"}


def test_a_failed_handshake_excuses_only_the_requests_that_need_it(cluster):
    cluster.start(prefill_blocks=3)
    load(cluster, "a")
    prefill(cluster, "b")
    cluster.router.submit("c")
    cluster.network.fail_handshakes()
    assert cluster.journal.excused == {"a"}


def test_a_long_pass_on_p_does_not_delay_a_request_that_has_left_it(cluster):
    started(cluster, decode_blocks=2, decode_tokens=2)
    load(cluster, "a")
    cluster.network.move_bytes("a")
    cluster.decode.step()
    cluster.network.deliver_notifications()
    cluster.prefill.step()
    cluster.router.submit("b")
    with cluster.prefill.forward_pass():
        cluster.wait(lease_sixths=1)
    assert cluster.view()["decode.a"] == "running" and cluster.stalled_sixths == {"b": 1}
