"""What the model of push mode leaves out, and the rig's hold on the writer thread."""

import threading

import pytest

from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from model.lang import loader
from spec.frame.releases import Releases, releases_of
from tests.releases.replaying import replay
from tests.releases.test_walks import WALKS, walk_in_lockstep

pytestmark = pytest.mark.connector("nixl-push")
WITH_TRANSFER_IDS = pytest.mark.connector(
    "nixl-push", releases=Releases(releases_of("nixl-push")).since("0.36.0")
)
CONCURRENT = {"ROUTING": "concurrent"}
CHILDREN = {"CHILDREN_WAIT_FOR_PREFILL": False, "ABORTS": False}
# What no scenario has, and so no tour.
UNTOURED = {
    "samples-concurrent": CONCURRENT | CHILDREN | {"CHILDREN": "samples"},
    "prompts-concurrent": CONCURRENT | CHILDREN | {"CHILDREN": "prompts"},
    "samples": CHILDREN | {"CHILDREN": "samples"},
    "prompts": CHILDREN | {"CHILDREN": "prompts"},
    "not-streamed": {"STREAMS": False, "HANDSHAKES_FAIL": True},
    "unsent-registration": {"NOTIFS_FAIL": True, "REGISTRATIONS_LEAVE": False},
    "reused-transfer-id": {"REUSES_ID": True, "REUSES_TRANSFER_ID": True},
    "reused-client-id": {"REUSES_ID": True},
    "no-transfer-id": {"SENDS_TRANSFER_ID": False},
    "no-transfer-id-concurrent": CONCURRENT | {"SENDS_TRANSFER_ID": False, "D_BLOCKS": 1},
}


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


@pytest.mark.parametrize("routing", ["sequential", "concurrent"])
def test_each_prompt_of_a_list_gets_its_own_kv(cluster, routing):
    cluster.start(prefill_blocks=2, decode_blocks=2, routing=routing)
    cluster.router.submit("a", next_prompt="b")
    cluster.run_to_rest()
    assert {"decode answers a", "decode answers b"} <= cluster.journal.take_signals()
    cluster.journal.raise_violations()


def test_a_prefill_that_ends_on_a_stop_token_is_written(cluster):
    """Mooncake's is not: stopped-prefill-strands-pull."""
    cluster.start(routing="concurrent")
    cluster.router.stop_at_once("a")
    cluster.router.submit("a")
    cluster.run_to_rest()
    assert str(cluster.prefill.answers_by_name["a"].finish_reason) == "stop"
    assert {"decode hears a received", "decode answers a"} <= cluster.journal.take_signals()
    cluster.journal.raise_violations()


def test_bad_input_is_named(cluster):
    with pytest.raises(RigError, match="routing is one of"):
        cluster.start(routing="both")
    with pytest.raises(RigError, match="transfer_ids is one of"):
        cluster.start(transfer_ids="same")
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


def test_a_client_that_leaves_aborts_both_children_on_both_engines(cluster):
    cluster.start(routing="concurrent")
    cluster.router.submit("a", sibling="b")
    cluster.router.hand_off("b")
    assert len(cluster.prefill.live) == len(cluster.decode.live) == 2
    cluster.router.abort("a")
    assert not cluster.prefill.live | cluster.decode.live


@WITH_TRANSFER_IDS
def test_a_reused_transfer_id_gives_another_requests_kv(cluster):
    with pytest.raises(PropertyViolation, match="RightKV"):
        replay(cluster, "registration-matches-another-request.reused-transfer-id")


@WITH_TRANSFER_IDS
@pytest.mark.parametrize("seed", range(int(WALKS or 2)))
@pytest.mark.parametrize("name", UNTOURED)
def test_model_and_code_agree(cluster, kv_release, name, seed):
    source = loader.find("nixl-push")
    settings = {"REQUESTS": 3, "BLOCKS": 3, "D_BLOCKS": 2} | UNTOURED[name]
    spec = loader.load(source, loader.load(source).as_released(kv_release, None, settings))
    walk_in_lockstep(cluster, spec, f"{name}-{seed}")
