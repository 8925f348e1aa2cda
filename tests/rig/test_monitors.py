"""Each monitor stays quiet on the real code, and fires once that code is broken."""

import pytest

from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import PropertyViolation
from tests.rig.driving import load, prefill, started
from tests.rig.sabotage import NIXL, rewrite


def broken(cluster):
    with pytest.raises(PropertyViolation) as raised:
        cluster.settle()
    return {each.property: each.component for each in raised.value.violations}


def post_the_read(cluster, **settings):
    cluster.start(**settings)
    cluster.warm_up()
    cluster.router.submit("a")
    while not cluster.router.in_hand:
        cluster.prefill.step()
    cluster.router.hand_off("a")
    cluster.decode.step()


def test_a_request_goes_from_p_to_d_without_recomputing(cluster):
    post_the_read(cluster)
    cluster.network.move_bytes("a")
    cluster.decode.step()
    with cluster.decode.forward_pass():
        (work,) = cluster.decode.batch
        assert work.start == len(work.prompt) - 1
    cluster.settle()
    assert str(cluster.decode.answers[cluster.decode.request_id("a")].finish_reason) == "length"


@pytest.mark.parametrize(("policy", "reason"), [("fail", "error"), ("recompute", "length")])
def test_a_failure_after_a_fault_breaks_nothing(cluster, policy, reason):
    post_the_read(cluster, failure_policy=policy, chunks=2)
    cluster.network.fail_transfer("a")
    cluster.settle()
    assert str(cluster.decode.answers[cluster.decode.request_id("a")].finish_reason) == reason


def fail_a_and_post_the_read_of_b(cluster):
    post_the_read(cluster, prefill_blocks=2, decode_blocks=2)
    cluster.router.submit("b")
    cluster.prefill.step()
    cluster.router.hand_off("b")
    cluster.decode.step()
    cluster.network.fail_transfer("a")


def test_a_fault_does_not_excuse_the_failure_of_another_request(cluster):
    fail_a_and_post_the_read_of_b(cluster)
    (read,) = cluster.network.under_way("b")
    read.fail()  # As a connector might that takes one failure for everybody's.
    assert broken(cluster)["NoFailureWithoutFault"] == "decode scheduler"


def test_a_fault_does_not_excuse_the_timeout_of_another_request(cluster):
    fail_a_and_post_the_read_of_b(cluster)
    cluster.network.move_bytes("b")
    for agent in cluster.network.agents.values():
        agent.in_flight.clear()  # As if D had never sent the release.
    assert broken(cluster) == {"FreedWithoutTimeout": "prefill scheduler"}


def test_a_delay_excuses_only_the_requests_that_met_it(cluster):
    cluster.start(prefill_blocks=2)
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.wait(lease_sixths=2)
    cluster.router.submit("b")
    cluster.prefill.step()
    cluster.wait(lease_sixths=1)
    assert cluster.journal.excused == {"a"}


def test_right_kv_sees_one_spoiled_value(cluster):
    post_the_read(cluster)
    (block,) = cluster.prefill.block_owners
    cluster.prefill.worker.cache.tensors[1][block, 1, 5, 9] += 1
    assert broken(cluster) == {"RightKV": "decode worker"}


def test_no_use_after_free_sees_a_freed_source_whose_kv_is_intact(cluster):
    post_the_read(cluster)
    cluster.router.retry("a", "a2")
    assert broken(cluster) == {"NoUseAfterFree": "decode worker"}


def test_no_use_after_free_sees_a_load_into_a_freed_block(cluster, monkeypatch):
    rewrite(monkeypatch, "scheduler.finish_requests", "delay_free_blocks=delay_free_blocks", "")
    post_the_read(cluster)
    cluster.router.abort("a")
    assert broken(cluster)["NoUseAfterFree"] == "decode worker"


def test_no_use_after_free_sees_a_load_into_a_block_given_away(cluster, monkeypatch):
    rewrite(monkeypatch, "scheduler.finish_requests", "delay_free_blocks=delay_free_blocks", "")
    post_the_read(cluster)
    cluster.router.abort("a")
    cluster.decode.submit_other_traffic()
    cluster.decode.begin_step()
    cluster.network.move_bytes("a")
    assert broken(cluster)["NoUseAfterFree"] == "decode worker"


def test_reported_once_sees_a_second_report_that_a_softened_scheduler_ignores(cluster, monkeypatch):
    post_the_read(cluster)
    results = "connector_worker.get_transfer_results"
    rewrite(monkeypatch, results, "self._expired_send_reqs.clear()", "pass")
    softened = "if req_id not in self.requests: continue"
    handler = "scheduler._update_from_kv_xfer_finished"
    rewrite(monkeypatch, handler, "assert req_id in self.requests", softened)
    cluster.network.fail_transfer("a")
    cluster.wait(lease_sixths=7)
    cluster.prefill.submit_other_traffic()
    assert broken(cluster)["ReportedOnce"] == "prefill worker"


def test_no_crash_sees_a_hook_that_raises(cluster, monkeypatch):
    post_the_read(cluster)
    rewrite(monkeypatch, "connector_scheduler.request_finished", "params.get(", "params.got(")
    assert broken(cluster) == {"NoCrash": "decode scheduler"}


def test_clean_at_rest_sees_a_table_that_is_never_pruned(cluster, monkeypatch):
    post_the_read(cluster)
    keep = "vars(self).setdefault('_log', []).append({'id': f'done:{req_id}'})"
    notifs = "connector_worker._get_new_notifs"
    rewrite(
        monkeypatch, notifs, "notified_req_ids.add(req_id)", f"notified_req_ids.add(req_id); {keep}"
    )
    assert broken(cluster) == {"CleanAtRest": "prefill worker"}


def test_clean_at_rest_exempts_remote_leases_only_because_traffic_prunes_it(cluster, monkeypatch):
    rewrite(monkeypatch, "connector_worker._send_heartbeats", "if d > now", "")
    post_the_read(cluster)
    assert broken(cluster) == {"CleanAtRest": "decode worker"}


def test_no_failure_without_fault_sees_missing_heartbeats(cluster, monkeypatch):
    rewrite(
        monkeypatch, "connector_worker.start_load_kv", "self._send_heartbeats(metadata)", "pass"
    )
    post_the_read(cluster, failure_policy="recompute")
    cluster.wait(lease_sixths=8)
    assert broken(cluster) == {"NoFailureWithoutFault": "decode worker"}


def test_heartbeats_keep_a_slow_read_alive(cluster):
    post_the_read(cluster)
    for _ in range(12):
        cluster.decode.step()
        cluster.network.deliver_notifications()
        cluster.wait(lease_sixths=1)
    cluster.settle()
    assert not cluster.journal.has_fault


def test_blocks_freed_sees_a_lease_that_never_expires(cluster, monkeypatch):
    rewrite(monkeypatch, "connector_worker._reap_expired_send_leases", "now >= expires", "False")
    post_the_read(cluster)
    cluster.network.fail_transfer("a")
    assert broken(cluster) == {"BlocksFreed": "prefill scheduler"}


def test_freed_without_timeout_sees_a_read_that_releases_nothing(cluster, monkeypatch):
    post_the_read(cluster)
    rewrite(monkeypatch, "connector_worker._get_new_notifs", "[req_id] += 1", "[req_id] += 0")
    assert broken(cluster) == {"FreedWithoutTimeout": "prefill scheduler"}


def test_request_ends_sees_a_load_that_is_never_reported(cluster, monkeypatch):
    post_the_read(cluster)
    results = "connector_worker.get_transfer_results"
    rewrite(monkeypatch, results, "finished_recving=done_recving", "finished_recving=set()")
    assert broken(cluster) == {"RequestEnds": "decode scheduler"}


def test_request_ends_sees_a_prefill_that_hands_nothing_off(cluster, monkeypatch):
    cluster.start()
    rewrite(monkeypatch, "connector_scheduler.request_finished", "if not params:", "if True:")
    cluster.router.submit("a")
    assert broken(cluster) == {"RequestEnds": "prefill scheduler"}


def test_no_failure_without_fault_sees_a_decoder_that_never_loads(cluster, monkeypatch):
    lookup = "connector_scheduler.get_num_new_matched_tokens"
    rewrite(monkeypatch, lookup, "return count, True", "return 0, False")
    post_the_read(cluster)
    assert broken(cluster) == {"NoFailureWithoutFault": "decode scheduler"}


def test_right_kv_sees_a_spoiled_value_on_the_second_rank(cluster):
    post_the_read(cluster, prefill_ranks=2, decode_ranks=2)
    cluster.prefill.workers[1].cache.tensors[0][1, 0, 5, 9] += 1
    assert broken(cluster) == {"RightKV": "decode worker"}


def test_right_kv_sees_one_ranks_heads_on_the_other(cluster):
    post_the_read(cluster, prefill_ranks=2)
    first, second = (worker.cache.tensors[0] for worker in cluster.prefill.workers)
    second.copy_(first)
    assert broken(cluster) == {"RightKV": "decode worker"}


def test_right_kv_sees_a_spoiled_block_in_the_prefix_cache(cluster):
    started(cluster, prefix_hit="full")
    cluster.decode.worker.cache.tensors[0][:, 0, 5, 9] += 1
    cluster.router.submit("a")
    assert broken(cluster) == {"RightKV": "decode worker"}


def test_right_kv_sees_half_a_read_taken_for_the_whole(cluster, monkeypatch):
    post_the_read(cluster)
    cluster.network.move_half("a")
    rewrite(monkeypatch, "connector_worker._pop_done_transfers", "if not in_progress:", "if True:")
    cluster.decode.step()
    cluster.decode.step()
    assert "RightKV" in broken(cluster)


@pytest.mark.parametrize("lands_first", [False, True])
def test_no_use_after_free_sees_a_stale_write_only_on_a_load(cluster, lands_first):
    started(cluster, async_scheduling="decode")
    cluster.decode.core.scheduler.defer_block_free = False
    prefill(cluster, "a")
    cluster.decode.submit_other_traffic()
    cluster.decode.schedule()
    cluster.decode.abort("other1")
    cluster.router.hand_off("a")
    cluster.decode.schedule()
    cluster.decode.launch()
    cluster.decode.launch()
    if lands_first:
        cluster.network.move_bytes("a")
    cluster.decode.end_step()
    if lands_first:
        assert broken(cluster) == {"NoUseAfterFree": "decode worker", "RightKV": "decode worker"}
    else:
        cluster.settle()


def test_right_kv_sees_a_stale_pass_only_if_its_token_is_delivered(cluster):
    started(cluster, async_scheduling="decode")
    scheduler = cluster.decode.core.scheduler
    scheduler.defer_block_free = False
    for name, is_dropped in ("a", True), ("b", False):
        load(cluster, name)
        cluster.network.move_bytes(name)
        while not cluster.decode.batch:
            cluster.decode.step()
        cluster.decode.preempt()
        scheduler.requests[cluster.decode.request_id(name)].drop_stale_output = is_dropped
        cluster.decode.worker.cache.tensors[0][1, 0, 5, 9] += 1
        cluster.run_to_rest()
        assert ("RightKV" in cluster.journal.violations) != is_dropped
    assert broken(cluster) == {"RightKV": "decode worker"}


def test_no_use_after_free_sees_one_block_given_to_two_prompts(cluster, monkeypatch):
    started(cluster, prefill_blocks=2)
    prefill(cluster, "a")
    pool = cluster.prefill.core.scheduler.kv_cache_manager.block_pool
    (pinned,) = cluster.prefill.block_owners
    monkeypatch.setattr(pool, "get_new_blocks", lambda count: [pool.blocks[pinned]])
    cluster.router.submit("b")
    cluster.prefill.step()
    assert "<a@prefill> and <b@prefill>" in cluster.journal.violations["NoUseAfterFree"].detail
    cluster.journal.violations.clear()


def test_clean_at_rest_sees_a_handle_that_is_never_released(cluster, monkeypatch):
    release = "self.nixl_wrapper.release_xfer_handle(handle)"
    rewrite(monkeypatch, "connector_worker._pop_done_transfers", release, "pass")
    post_the_read(cluster)
    assert broken(cluster) == {"CleanAtRest": "decode worker"}


def test_no_crash_sees_a_handle_that_is_checked_after_its_release(cluster, monkeypatch):
    post_the_read(cluster)
    keep = "in_progress.append(handle)"
    release = f"{keep}; self.nixl_wrapper.release_xfer_handle(handle)"
    rewrite(monkeypatch, "connector_worker._pop_done_transfers", keep, release)
    cluster.decode.step()
    assert broken(cluster)["NoCrash"] == "decode worker"


def test_no_crash_sees_an_injected_error_that_nobody_catches(cluster, monkeypatch):
    started(cluster)
    rewrite(monkeypatch, "connector_worker._read_blocks", "except Exception", "except KeyError")
    cluster.network.fail_next_post()
    cluster.router.submit("a")
    assert broken(cluster) == {"NoCrash": "decode worker"}


@pytest.mark.parametrize(
    ("target", "cleanup", "component"),
    [
        ("aggregator.aggregate", "del remaining_count_dict[req_id]", "prefill worker"),
        (
            "scheduler._update_waiting_for_remote_kv",
            "self.finished_recving_kv_req_ids.remove(request.request_id)",
            "decode scheduler",
        ),
    ],
)
def test_clean_at_rest_looks_beyond_the_connector(cluster, monkeypatch, target, cleanup, component):
    rewrite(monkeypatch, target, cleanup, "pass")
    post_the_read(cluster)
    assert broken(cluster) == {"CleanAtRest": component}


def test_no_failure_without_fault_sees_a_decoder_that_only_hits_locally(cluster, monkeypatch):
    started(cluster, prefix_hit="partial")
    lookup = "connector_scheduler.get_num_new_matched_tokens"
    rewrite(monkeypatch, lookup, "return count, True", "return 0, False")
    cluster.router.submit("a")
    assert broken(cluster) == {"NoFailureWithoutFault": "decode scheduler"}


def test_the_survivor_of_a_kill_is_still_judged(cluster, monkeypatch):
    rewrite(monkeypatch, "connector_worker._reap_expired_send_leases", "now >= expires", "False")
    post_the_read(cluster)
    cluster.decode.kill()
    assert broken(cluster) == {"BlocksFreed": "prefill scheduler"}


def test_windows_open_with_their_events(cluster):
    def opened():
        return {name for name, window in cluster.windows.items() if window(cluster)}

    post_the_read(cluster, prefill_ranks=2, prefill_blocks=2)
    cluster.network.fail_transfer("a", rank=0)
    failed = {"ReadFails", "HandleFailsBesideAnother"}
    assert opened() == failed
    cluster.router.abort("a")
    assert opened() == {*failed, "AbortWhileLoading"}
    cluster.network.move_bytes("a")
    cluster.network.deliver_notifications()
    prefill(cluster, "b")
    cluster.wait(lease_sixths=5)
    before = opened()
    assert not before & {*failed, "AbortWhileLoading"}
    cluster.wait(lease_sixths=1)
    cluster.router.submit("c", client_id="b")
    assert opened() - before == {"LeaseEndsUnread", "IdReusedWhilePinned"}


def test_failing_a_read_that_was_never_posted_is_no_fault(cluster):
    cluster.start()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.router.abort("a")
    cluster.network.fail_transfer("a")
    assert broken(cluster) == {"FreedWithoutTimeout": "prefill scheduler"}


def test_a_failure_names_the_property_the_component_and_the_steps(cluster):
    post_the_read(cluster)
    cluster.router.retry("a", "a2")
    with pytest.raises(PropertyViolation) as raised:
        cluster.settle()
    lines = str(raised.value).splitlines()
    assert lines[0].startswith("NoUseAfterFree is broken in the decode worker at step 8: <a2@")
    assert lines[-2:] == ["   7. router.retry('a', 'a2')", "   8. cluster.settle()"]


def test_an_abort_before_the_last_forward_pass_misses_that_window(cluster):
    cluster.start(chunks=2)
    cluster.router.submit("a")
    with cluster.prefill.forward_pass():
        cluster.router.abort("a")
        with pytest.raises(WindowMissed, match="AbortInLastForwardPass"):
            cluster.assert_window("AbortInLastForwardPass")


def test_no_window_is_open_for_an_ordinary_request(cluster):
    post_the_read(cluster)
    assert [name for name, window in cluster.windows.items() if window(cluster)] == []


def test_a_name_that_has_moved_is_a_rig_error(cluster, monkeypatch):
    monkeypatch.delattr(f"{NIXL}.base_worker.ThreadPoolExecutor")
    with pytest.raises(RigError, match=r"API has moved.*ThreadPoolExecutor"):
        cluster.start()
