"""Mistakes in who owns a block, which leave every count right."""

import pytest

from gen.rig.journal import PropertyViolation
from gen.rig.lockstep import differences, disagreement
from tests.rig.driving import load, started


def test_a_block_that_is_freed_in_place_of_another_is_caught_before_its_reuse(cluster, monkeypatch):
    started(cluster, prefill_blocks=2)
    manager = cluster.prefill.core.scheduler.kv_cache_manager
    for name in "ab":
        cluster.router.submit(name)
    cluster.prefill.step()
    (of_a,), (of_b,) = (manager.get_blocks(cluster.prefill.request_id(n)).blocks[0] for n in "ab")
    free = manager.block_pool.free_blocks
    wrong = lambda blocks, **_: free([of_b if each is of_a else each for each in blocks])  # noqa: E731
    monkeypatch.setattr(manager.block_pool, "free_blocks", wrong)
    cluster.router.hand_off("a")
    cluster.decode.step()
    while "prefill.a" in cluster.view():
        cluster.transport.release_everything()
        cluster.decode.step()
        cluster.prefill.step()
    counts = cluster.view()
    assert (counts["prefill.free_blocks"], counts["prefill.b.blocks"]) == (1, 1)
    assert not disagreement(cluster, counts, None)
    right = counts | {"prefill.owners": ["b[0]", "free"]}
    assert '["b[0] free", "nobody"]' in str(disagreement(cluster, right, None))
    with pytest.raises(PropertyViolation, match="in the free queue while <b@prefill> still has"):
        cluster.journal.raise_violations()


@pytest.fixture
def sharing(cluster):
    started(cluster, prefix_hit="partial", prefill_blocks=2, decode_blocks=2)
    return cluster


def test_a_block_of_the_prefix_cache_has_all_its_owners(sharing):
    load(sharing, "a")
    load(sharing, "b")
    assert sharing.owners()["decode.owners"] == ["a[0] b[0]", "a[1]", "b[1]"]
    sharing.settle()


def test_a_shared_block_needs_a_reference_for_each_owner(sharing, monkeypatch):
    load(sharing, "a")
    monkeypatch.setattr(sharing.decode.core.scheduler.kv_cache_manager.block_pool, "touch", len)
    load(sharing, "b")
    with pytest.raises(PropertyViolation, match="released too often: ref_cnt is 1"):
        sharing.journal.raise_violations()


def test_a_connector_may_pin_a_block(sharing):
    load(sharing, "a")
    pool = sharing.decode.core.scheduler.kv_cache_manager.block_pool
    pinned = [pool.blocks[block] for block in sharing.decode.block_owners]
    pool.touch(pinned)
    sharing.run_to_rest()
    assert sharing.owners()["decode.owners"] == ["free", "nobody", "nobody"]
    pool.free_blocks(pinned)
    sharing.settle()


def test_owners_are_compared_only_with_a_model_that_has_them():
    seen = {"engine.free_blocks": 1, "engine.owners": ["free"]}
    assert not differences({"engine.free_blocks": 1}, None, seen, ())
    assert differences(seen | {"engine.owners": ["nobody"]}, None, seen, ())
