"""Each monitor stays quiet on the real code, and fires once that code is broken."""

import pytest

from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import PropertyViolation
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


def test_a_seam_that_has_moved_is_a_rig_error(cluster, monkeypatch):
    monkeypatch.delattr(f"{NIXL}.base_worker.ThreadPoolExecutor")
    with pytest.raises(RigError, match=r"API has moved.*ThreadPoolExecutor"):
        cluster.start()
