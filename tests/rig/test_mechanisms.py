"""Each of the rig's mechanisms really happens in the real code."""

import pytest

from gen.rig.errors import RigError
from tests.rig.driving import load, prefill, reason, started

TWO_RANKS = [(1, 2), (2, 1), (2, 2)]


@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), TWO_RANKS)
def test_a_load_ends_with_its_last_rank(cluster, prefill_ranks, decode_ranks):
    started(cluster, prefill_ranks=prefill_ranks, decode_ranks=decode_ranks)
    load(cluster, "a")
    assert cluster.view()["network.reads"] == ["a/0", "a/1"]
    heard = {"decode hears a received", "prefill hears a sent"}
    for rank, reads, expected in (1, ["a/0"], set()), (0, None, heard):
        cluster.network.move_bytes("a", rank=rank)
        cluster.network.deliver_notifications()
        cluster.prefill.step()
        cluster.decode.step()
        assert cluster.view().get("network.reads") == reads
        assert cluster.journal.take_signals() & heard == expected
    cluster.settle()
    assert reason(cluster, "a") == "length"


@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), TWO_RANKS)
def test_one_failed_rank_fails_the_load(cluster, prefill_ranks, decode_ranks):
    started(cluster, prefill_ranks=prefill_ranks, decode_ranks=decode_ranks)
    load(cluster, "a")
    cluster.network.fail_transfer("a", rank=0)
    cluster.decode.step()
    assert cluster.view()["decode.a.blocks"] == 1  # for the read that goes on
    cluster.settle()
    assert reason(cluster, "a") == "error"


def test_the_worker_lags_the_scheduler_and_kv_writes_lag_the_worker(cluster):
    started(cluster, async_scheduling="both")
    engine = cluster.prefill

    def kv():
        return engine.worker.cache.tensors[0][..., :-1].tolist()

    before = kv()
    cluster.router.submit("a")
    engine.schedule()
    assert (cluster.view()["prefill.a"], cluster.journal.take_signals()) == ("running", set())
    assert "prefill.in_step" not in cluster.view()
    engine.launch()
    engine.schedule()
    assert cluster.journal.take_signals() == {"prefill runs a"}
    assert cluster.view()["prefill.in_step"] and kv() == before
    engine.end_step()
    assert cluster.journal.take_signals() == {"prefill answers a"} and kv() != before
    cluster.settle()
    assert reason(cluster, "a") == "length"


def test_time_with_a_batch_in_flight_is_a_stall(cluster):
    started(cluster, async_scheduling="prefill")
    cluster.router.submit("a")
    cluster.prefill.schedule()
    cluster.wait(lease_sixths=3)
    assert cluster.view()["prefill.a"] == "running" and cluster.journal.has_fault


def test_time_spent_blocked_on_an_empty_batch_is_a_stall(cluster):
    started(cluster, async_scheduling="decode")
    load(cluster, "a")
    cluster.decode.schedule()
    assert cluster.view()["decode.in_step"] and not cluster.decode.batch
    cluster.network.deliver_notifications()
    cluster.wait(lease_sixths=3)
    assert cluster.journal.has_fault


def test_each_request_in_ps_queue_gets_to_wait_out_its_own_lease(cluster):
    started(cluster)
    cluster.decode.kill()
    for name in "abcde":
        cluster.router.submit(name)
    cluster.settle()
    assert cluster.view() == {"prefill.free_blocks": 1}


def test_an_async_d_frees_an_aborted_requests_block_after_its_pass(cluster):
    started(cluster, async_scheduling="decode")
    load(cluster, "a")
    cluster.network.move_bytes("a")
    while not cluster.decode.batch:
        cluster.decode.step()
    cluster.router.abort("a")
    assert not cluster.view().keys() & {"decode.a", "decode.free_blocks"}
    cluster.settle()


@pytest.mark.parametrize("defer_loads", [False, True])
def test_a_deferred_load_waits_for_the_pass_in_flight(cluster, defer_loads):
    started(cluster, async_scheduling="decode", defer_loads=defer_loads, decode_blocks=2)
    prefill(cluster, "a")
    cluster.decode.add("other9", [5], None)
    cluster.decode.schedule()
    cluster.router.hand_off("a")
    cluster.decode.schedule()
    cluster.decode.launch()
    cluster.decode.launch()
    assert cluster.view()["decode.a"] == "loading"
    assert ("network.reads" in cluster.view()) != defer_loads
    cluster.settle()
    assert reason(cluster, "a") == "length"


@pytest.mark.parametrize("async_scheduling", ["none", "both"])
def test_the_scheduler_preempts_when_a_second_token_finds_no_block(cluster, async_scheduling):
    settings = {"prefill_blocks": 2, "decode_blocks": 2, "async_scheduling": async_scheduling}
    started(cluster, decode_tokens=2, **settings)
    load(cluster, "a")
    load(cluster, "b")
    requests = list(cluster.decode.core.scheduler.requests.values())
    cluster.settle()
    assert [request.num_preemptions for request in requests] == [0, 1]
    assert [request.num_output_tokens for request in requests] == [2, 2]


def test_preempt_takes_effect_even_if_pinned_blocks_make_the_call_fail(cluster):
    started(cluster, prefill_blocks=2, decode_blocks=2, async_scheduling="prefill")
    prefill(cluster, "a")
    cluster.router.submit("b")
    cluster.prefill.step()
    cluster.prefill.preempt()
    assert cluster.view()["prefill.b"] == "waiting" and cluster.prefill.batch
    cluster.settle()
    assert reason(cluster, "b") == "length"


def test_partial_hits_share_a_block_and_load_the_other(cluster):
    started(cluster, prefix_hit="partial", prefill_blocks=2, decode_blocks=2)
    load(cluster, "a")
    load(cluster, "b")
    (shared, own), (also_shared, other) = cluster.decode.block_tables.values()
    assert shared == also_shared and own != other
    assert [len(read.descriptors[0]) for read in cluster.network.unreleased] == [2, 2]  # layers
    cluster.settle()


def test_a_full_hit_only_sends_the_release(cluster):
    started(cluster, prefix_hit="full")
    prefill(cluster, "a")
    cluster.router.hand_off("a")
    cluster.decode.step()
    assert {"decode sends release a", "decode answers a"} <= cluster.journal.take_signals()
    assert not cluster.network.unreleased
    cluster.settle()


def test_a_half_read_writes_one_layer_and_releases_nothing(cluster):
    started(cluster)
    load(cluster, "a")
    cluster.network.deliver_notifications()

    def copied():
        caches = cluster.prefill.worker.cache.tensors, cluster.decode.worker.cache.tensors
        return [bool((ours[1] == theirs[1]).all()) for ours, theirs in zip(*caches, strict=True)]

    cluster.network.move_half("a")
    assert copied() == [True, False] and not cluster.network.in_flight
    cluster.prefill.worker.cache.tensors[0][1] += 1  # It must not be read a second time.
    cluster.network.move_bytes("a")
    cluster.prefill.worker.cache.tensors[0][1] -= 1
    assert copied() == [True, True] and len(cluster.network.in_flight) == 1
    cluster.settle()
    assert reason(cluster, "a") == "length"


def test_a_failed_handshake_fails_the_load(cluster):
    cluster.start()
    load(cluster, "a")
    assert cluster.view()["network.handshaking"]
    cluster.network.fail_handshakes()
    cluster.settle()
    assert reason(cluster, "a") == "error"


def test_only_the_next_post_fails(cluster):
    started(cluster, prefill_blocks=2, decode_blocks=2)
    cluster.network.fail_next_post()
    load(cluster, "a")
    load(cluster, "b")
    cluster.settle()
    assert (reason(cluster, "a"), reason(cluster, "b")) == ("error", "length")


def test_a_lost_release_leaves_the_blocks_to_the_lease(cluster):
    started(cluster)
    load(cluster, "a")
    cluster.network.move_bytes("a")
    cluster.network.lose_notifications()
    cluster.run_to_rest()
    assert cluster.view()["prefill.a"] == "finished"
    cluster.settle()


def test_a_fault_that_finds_nothing_to_act_on_is_none(cluster):
    started(cluster)
    cluster.network.lose_notifications()
    cluster.network.fail_handshakes()
    assert not cluster.journal.has_fault


def test_a_reused_client_id_gets_a_new_suffix(cluster):
    started(cluster, prefill_blocks=2)
    prefill(cluster, "a")
    cluster.router.submit("b", client_id="a")
    first, second = cluster.prefill.request_id("a"), cluster.prefill.request_id("b")
    assert first != second and first.rpartition("-")[0] == second.rpartition("-")[0] != ""
    cluster.journal.report("RightKV", "decode worker", f"{first} {second}")
    assert cluster.journal.violations.pop("RightKV").detail == "<a@prefill> <b@prefill>"
    cluster.settle()


def test_a_rejection_releases_the_blocks(cluster):
    started(cluster)
    prefill(cluster, "a")
    cluster.router.reject("a")
    cluster.decode.step()
    assert "decode sends release a" in cluster.journal.take_signals()
    cluster.settle()


@pytest.mark.parametrize("is_warm", [False, True])
def test_d_outlives_p(cluster, is_warm):
    cluster.start()
    if is_warm:
        cluster.warm_up()
    load(cluster, "a")
    cluster.prefill.kill()
    assert not [key for key in cluster.view() if key.startswith(("prefill", "network.reads"))]
    cluster.settle()
    assert reason(cluster, "a") == "error"
    assert cluster.view() == {"decode.free_blocks": 1}


def test_a_dead_engine_shuts_down_with_a_handle_that_sticks(cluster):
    started(cluster)
    load(cluster, "a")
    cluster.network.fail_transfer("a", sticks=True)
    cluster.decode.kill()
    cluster.settle()
    (read,) = [each for agent in cluster.network.agents.values() for each in agent.reads.values()]
    assert not read.sticks


def test_p_outlives_d(cluster):
    started(cluster, prefill_blocks=2, decode_blocks=2)
    load(cluster, "a")
    load(cluster, "b")
    cluster.network.move_bytes("a")
    cluster.decode.kill()
    cluster.run_to_rest()
    assert cluster.view() == {
        "prefill.b": "finished",
        "prefill.b.blocks": 1,
        "prefill.free_blocks": 1,
    }
    cluster.settle()


@pytest.mark.parametrize("async_scheduling", ["none", "both"])
def test_all_mechanisms_work_together_in_tight_memory(cluster, async_scheduling):
    pools = {"prefill_blocks": 6, "decode_blocks": 5, "prefix_caching": True, "token_budget": 48}
    started(cluster, prefill_ranks=2, async_scheduling=async_scheduling, **pools)
    for index, name in enumerate("abcdefgh"):
        cluster.router.submit(name, None, index % 3, 32 - 4 * index, decode_tokens=40)
    cluster.settle()
    assert {reason(cluster, name) for name in "abcdefgh"} == {"length"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decode_ranks": 3}, "decode_ranks is one of 1, 2, not 3"),
        ({"defer_loads": True}, "needs async scheduling"),
        ({"chunks": 2, "prefix_hit": "partial"}, "pools of one block"),
    ],
)
def test_bad_settings_get_one_message(cluster, settings, message):
    with pytest.raises(RigError, match=message):
        cluster.start(**settings)
