"""What the model of push mode leaves out, and the rig's hold on the writer thread."""

import threading

import pytest

from gen.rig.errors import RigError

pytestmark = pytest.mark.connector("nixl-push")


def test_a_writer_runs_only_when_told(cluster):
    cluster.start()
    cluster.warm_up()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.decode.step()
    assert "decode registers a" not in cluster.journal.take_signals()
    cluster.network.run_writer("decode")
    assert cluster.journal.take_signals() == {"decode registers a"}
    cluster.network.deliver_notifications()
    assert "network.writes" not in cluster.view()
    cluster.network.run_writer("prefill")
    assert cluster.view()["network.writes"] == ["a"]
    assert "nixl-push-writer" not in [thread.name for thread in threading.enumerate()]


def test_a_partial_hit_gets_the_end_of_the_prompt(cluster):
    cluster.start(prefix_hit="partial")
    cluster.warm_up()
    cluster.router.submit("a")
    cluster.run_to_rest()
    assert {"decode hears a received", "decode answers a"} <= cluster.journal.take_signals()
    cluster.journal.raise_violations()


def test_bad_input_is_named(cluster):
    with pytest.raises(RigError, match="routing is one of"):
        cluster.start(routing="both")
    cluster.start()
    with pytest.raises(RigError, match="there is no engine 'P'"):
        cluster.network.run_writer("P")


def test_heartbeats_keep_a_queued_request_past_its_lease(cluster):
    cluster.start(prefill_blocks=2)
    cluster.warm_up()
    for name in "ab":
        cluster.router.submit(name)
    cluster.prefill.step()
    for name in "ab":
        cluster.router.hand_off(name)
    for _ in range(9):  # The write of a is slow, so b gets no block.
        cluster.wait(lease_sixths=1)
        cluster.network.deliver_notifications()
    assert cluster.view()["decode.b"] == "waiting"
    assert cluster.view().get("prefill.b") == "finished"
