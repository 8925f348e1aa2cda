"""What no scenario of pull mode has, and so no tour: a request's children, and nixl's errors."""

import threading

import pytest

from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from model.lang import loader
from spec.frame.releases import Releases, releases_of
from tests.releases.test_walks import WALKS, walk_in_lockstep


def since(release):
    releases = Releases(releases_of("nixl-pull")).since(release)
    return pytest.mark.connector("nixl-pull", releases=releases)


ROOMY = {"REQUESTS": 3, "BLOCKS": 3, "D_BLOCKS": 2}
CHILDREN = ROOMY | {"ABORTS": False, "OTHER_TRAFFIC": "any"}
UNTOURED = [
    pytest.param(CHILDREN | {"CHILDREN": "prompts"}, marks=since("0.11.0"), id="prompts"),
    pytest.param(CHILDREN | {"CHILDREN": "samples"}, marks=since("0.11.0"), id="samples"),
    pytest.param(
        ROOMY | {"STREAMS": False, "D_RANKS": 2, "READS_FAIL": True},
        marks=since("0.30.0"),
        id="not-streamed",
    ),
    pytest.param(ROOMY | {"NOTIFS_FAIL": True}, marks=since("0.11.1"), id="refused-notifications"),
]


@pytest.mark.parametrize("seed", range(int(WALKS or 2)))
@pytest.mark.parametrize("settings", UNTOURED)
def test_model_and_code_agree(cluster, kv_release, settings, seed):
    source = loader.find("nixl-pull")
    spec = loader.load(source, loader.load(source).as_released(kv_release, None, settings))
    walk_in_lockstep(cluster, spec, f"untoured-{seed}")


@since("0.13.0")
@pytest.mark.parametrize(("child", "answering"), [("next_prompt", "a"), ("sibling", "b")])
def test_p_answers_for_one_child_once_both_have_ended(cluster, child, answering):
    cluster.start(prefill_blocks=2, decode_blocks=2, token_budget=12)
    cluster.router.submit("a", **{child: "b"})
    cluster.prefill.step()
    assert cluster.prefill.answers_by_name.keys() == {"a"} and not cluster.router.in_hand
    cluster.prefill.step()
    cluster.router.hand_off("a")
    named = [params["remote_request_id"] for params in cluster.decode.params.values()]
    assert named == [cluster.prefill.request_id(answering)] * 2
    first, second = cluster.decode.prompts.values()
    assert (first == second) == (child == "sibling")


@since("0.11.0")
def test_a_request_has_one_kind_of_children(cluster):
    cluster.start()
    with pytest.raises(RigError, match="only one of sibling and next_prompt"):
        cluster.router.submit("a", sibling="b", next_prompt="c")


@since("0.30.0")
def test_a_refused_release_excuses_only_its_own_request(cluster):
    cluster.start(prefill_blocks=2)
    cluster.warm_up()
    cluster.network.fail_next_notification("b")
    for name in "ab":
        cluster.router.submit(name)
        cluster.prefill.step()
        cluster.router.reject(name)
    cluster.run_to_rest()
    assert cluster.journal.excused == {"b"}
    assert cluster.prefill.held == {cluster.prefill.request_id("b")}
    cluster.settle()


@since("0.35.0")
@pytest.mark.parametrize("is_reset", [False, True])
def test_a_post_to_a_killed_p_raises_once_the_connection_is_reset(cluster, is_reset):
    cluster.start()
    cluster.warm_up()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.prefill.kill()
    if is_reset:
        cluster.network.reset_connections()
    cluster.decode.step()
    signals = cluster.journal.take_signals()
    assert "decode fails a" in signals
    assert ("decode sends heartbeat a" in signals) != is_reset
    assert ("a" in cluster.network.failed) == is_reset
    cluster.settle()


@since("0.11.0")
def test_the_last_samples_read_frees_the_blocks_under_the_first(cluster):
    """Before 0.13.0 a release names D's own request, so only this order gives wrong KV."""
    cluster.start(prefill_blocks=2, decode_blocks=2)
    cluster.warm_up()
    cluster.router.submit("a", sibling="b")
    cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.decode.step()
    cluster.network.move_bytes("b")
    cluster.network.deliver_notifications()
    cluster.prefill.step()
    cluster.prefill.submit_other_traffic()
    cluster.prefill.step()
    with pytest.raises(PropertyViolation, match="RightKV"):
        cluster.settle()


@since("0.34.0")
def test_a_step_that_waits_for_a_worker_process_takes_a_request(cluster):
    cluster.start(prefill_blocks=2)
    cluster.router.submit("a")
    with cluster.prefill.forward_pass():
        cluster.router.submit("b")
        cluster.prefill.take_inputs()
        assert cluster.view()["prefill.b"] == "waiting"
    cluster.settle()


@since("0.11.1")
def test_no_thread_outlives_a_cluster(cluster):
    """It would run vLLM's code in the next test, or hold a lock when the process forks."""
    before = set(threading.enumerate())
    cluster.start()
    cluster.warm_up()
    assert set(threading.enumerate()) - before
    cluster.close()
    assert not set(threading.enumerate()) - before
