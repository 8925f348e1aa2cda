"""Offloading with prompts of several blocks, whose stores begin anywhere in them."""

import pytest

from gen.rig.journal import PropertyViolation
from gen.run.releases import table

pytestmark = pytest.mark.connector("offloading", releases=list(table().releases_of("multi")))


def test_two_long_prompts_load_their_first_blocks_and_store_the_rest(cluster):
    cluster.start(blocks=4, tier_chunks=8)
    cluster.warm_up("a")
    cluster.warm_up("b")
    cluster.router.submit("a", own_tokens=100)
    cluster.router.submit("b", own_tokens=70)
    cluster.settle()
    assert {"copier loads a", "copier stores a", "copier loads b"} <= cluster.journal.take_signals()


@pytest.mark.parametrize("token_budget", [24, 32, 256])
def test_what_a_chunked_prefill_stores_is_loaded_again(cluster, token_budget):
    cluster.start(blocks=4, tier_chunks=8, token_budget=token_budget)
    cluster.router.submit("a", own_tokens=100)
    cluster.run_to_rest()
    cluster.engine.erase_free_blocks()
    cluster.router.submit("b", own_tokens=100, prompt="a")
    cluster.settle()
    assert cluster.engine.calls[cluster.engine.request_id("b")].answers == [(96, True)]


def test_a_later_block_that_is_stored_half_written_is_wrong(cluster):
    cluster.start(blocks=4, tier_chunks=8)
    cluster.warm_up("a")
    cluster.router.submit("a", own_tokens=100)
    while "store a" not in cluster.view().get("copier.jobs", ()):
        cluster.copier.run()
        cluster.engine.step()
    (job,) = cluster.copier.submitted.values()
    cluster.engine.worker.cache.tensors[0][job.blocks[-1], :, 16:, :-1] = 0
    with pytest.raises(PropertyViolation, match=r"RightKV .* stored under its key"):
        cluster.settle()
