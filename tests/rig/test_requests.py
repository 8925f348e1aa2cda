"""The requests that a deployment adds to a test are what they claim to be, and are judged."""

import pytest

from gen.rig.deployment import Deployment
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from gen.rig.model import SAMPLED_TOKEN

offloading = pytest.mark.connector("offloading")
LOOKUP = (
    "vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler"
    ".OffloadingConnectorScheduler._lookup"
)


def start(cluster, **dimensions):
    cluster.deployment = Deployment(**dimensions)
    cluster.start(tier_chunks=64)


def hits(cluster, *names):
    engine = cluster.engine
    return [engine.calls[engine.request_id(name)].computed_from for name in names]


@offloading
@pytest.mark.parametrize("kind", ["cache_salt", "lora", "image"])
def test_vllm_tells_requests_apart_by_an_extra_key(cluster, kind):
    start(cluster)
    for name, value in ("a", "x"), ("b", "y"), ("c", "x"):
        cluster.router.submit(name, prompt="a", **{kind: value})
        cluster.run_to_rest()
    assert hits(cluster, "a", "b", "c") == [0, 0, 96]
    assert not cluster.journal.violations


@offloading
@pytest.mark.parametrize(
    ("kind", "broken"),
    [("cache_salt", "NoHitAcrossSalts"), ("lora", "RightKV"), ("image", "RightKV")],
)
def test_block_hashes_that_leave_out_an_extra_key(cluster, monkeypatch, kind, broken):
    target = "vllm.v1.core.kv_cache_utils.generate_block_hash_extra_keys"
    monkeypatch.setattr(target, lambda *_: (None, 0))
    start(cluster, extra_key=kind)
    with pytest.raises(PropertyViolation, match=rf"^{broken} .*a stored prompt with \w+ {kind}@"):
        cluster.settle()


@offloading
def test_the_prefix_cache_does_not_pass_for_a_load(cluster, monkeypatch):
    monkeypatch.setattr(LOOKUP, lambda *_, **__: 0)
    start(cluster)
    with pytest.raises(PropertyViolation, match=r"^LoadedAgain .* 100 tokens .* and 0 of them"):
        cluster.settle()


@offloading
def test_a_hit_can_be_local_and_then_partly_external(cluster):
    start(cluster, local_hit=True, external_hit="partial")
    cluster.warm_up("a")
    cluster.router.submit("a")
    cluster.settle()
    calls = cluster.engine.calls[cluster.engine.request_id("a")]
    assert (calls.answers[-1], calls.computed_from) == ((64, True), 96)


@offloading
def test_other_requests_share_the_step(cluster):
    start(cluster, n=2, other_requests=2, enable_prefix_caching=False, async_scheduling=False)
    cluster.router.submit("a")
    cluster.engine.begin_step()
    assert sorted(work.end for work in cluster.engine.batch) == [30, 100, 100, 100]


def test_a_second_turn_goes_through_p_and_d(cluster):
    cluster.deployment = Deployment(max_tokens=40)
    cluster.start()
    cluster.router.submit("a", cache_salt="x")
    with pytest.raises(RigError, match="'a' has no answer yet"):
        cluster.router.submit("b", follows="a")
    cluster.run_to_rest()
    cluster.router.submit("b", own_tokens=4, follows="a")
    cluster.run_to_rest()
    decode = cluster.decode
    first, second = decode.prompts.values()
    assert second[:-4] == first + [SAMPLED_TOKEN] * 40
    # D has the four whole blocks of the first turn, under the same salt.
    assert decode.calls[decode.request_id("b")].answers == [(144 - 128, True)]


@offloading
def test_a_tier_that_is_set_to_store_answers_must(cluster):
    start(cluster, options={"offload_prompt_only": False})
    scheduler = cluster.engine.core.scheduler.connector.connector_scheduler
    scheduler.config = scheduler.config._replace(offload_prompt_only=True)
    with pytest.raises(PropertyViolation, match=r"^LoadedAgain .* 71 tokens .* and 32 of them"):
        cluster.settle()
