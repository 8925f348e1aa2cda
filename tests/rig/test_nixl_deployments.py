"""NIXL under deployments: cured bugs that are put back, faults, and peers that come back."""

from dataclasses import replace

import pytest

from gen.findings import installed
from gen.rig import loading
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation
from tests.rig import sabotage

NIXL = sabotage.NIXL
CLASSES = {
    "manager": ("vllm.v1.core.kv_cache_manager", "KVCacheManager"),
    "base_scheduler": (f"{NIXL}.base_scheduler", "NixlBaseConnectorScheduler"),
}
BIDIRECTIONAL = Deployment(options={"bidirectional": True})
PUT_BACK = {
    "D gives no expiry": (
        BIDIRECTIONAL,
        ("connector_scheduler.request_finished", "=blocks_expiry_time,",
         "=blocks_expiry_time if is_p_node else None,"),
        "RightKV.*a second turn after D's expiry",
    ),
    "P reads no second turn": (
        BIDIRECTIONAL,
        ("connector_scheduler.get_num_new_matched_tokens", "count < self", "count > self"),
        "NoFailureWithoutFault.*not loaded from D",
    ),
    "P releases no short turn": (
        BIDIRECTIONAL,
        ("connector_scheduler.update_state_after_alloc", "and not params.get(",
         "and num_external_tokens and not params.get("),
        "FreedWithoutTimeout.*outlast its next turn",
    ),
    "a draft's block is handed off": (
        Deployment(speculative_method="eagle", prompt_tokens=32),
        ("manager.get_block_ids_for_computed_tokens", "ids[:num_valid_blocks]", "ids"),
        "RightKV",
    ),
    "a failure names only blocks": (
        Deployment(model="sliding", fault=("check_xfer_state", 1, "fails")),
        ("base_worker.get_transfer_results", "failed_recving=failed_recv_reqs,", ""),
        "RightKV",
    ),
    "a host buffer is not copied in": (
        Deployment(options={"host_buffers": True}),
        ("base_worker.get_transfer_results", "self.sync_recved_kv_to_device(req_id, meta)", "pass"),
        "RightKV",
    ),
    "a peer that has slept is not met again": (
        Deployment(),
        ("base_scheduler.set_xfer_handshake_metadata", "_generation += 1", "_generation = 1"),
        "NoFailureWithoutFault.*ended in an error",
    ),
    "a peer is known by its address": (
        Deployment(options={"restarts": "prefill"}),
        ("base_worker._ensure_handshake", "if engine_id in self._remote_agents:",
         "if self._engine_by_address.get((host, port), engine_id) != engine_id:\n"
         "            return Future()\n"
         "        if engine_id in self._remote_agents:"),
        "RequestEnds.*after-restart",
    ),
}  # fmt: skip


def serve(cluster, deployment):
    cluster.deployment = deployment
    cluster.start()
    cluster.router.submit("a")
    cluster.settle()


@pytest.mark.parametrize(("deployment", "edit", "broken"), PUT_BACK.values(), ids=PUT_BACK)
def test_a_bug_that_is_put_back_breaks_a_property(monkeypatch, deployment, edit, broken):
    new_cluster = loading.load("nixl-pull")
    with new_cluster() as cluster:
        serve(cluster, deployment)
    monkeypatch.setattr(sabotage, "CLASSES", sabotage.CLASSES | CLASSES)
    sabotage.rewrite(monkeypatch, *edit)
    with new_cluster() as cluster, pytest.raises(PropertyViolation, match=broken):
        serve(cluster, deployment)


@pytest.mark.parametrize("spec", ["nixl-pull", "nixl-push"])
@pytest.mark.parametrize("side", ["prefill", "decode"])
def test_a_peer_comes_back_at_its_address_with_a_new_id(spec, side):
    with loading.load(spec)() as cluster:
        serve(cluster, Deployment(options={"restarts": side}))
        old, new = (
            engine.core.scheduler.connector.connector_scheduler
            for engine in (getattr(cluster, side), cluster.engines[-1])
        )
        assert old.side_channel_port == new.side_channel_port
        assert old.engine_id != new.engine_id
        assert "after-restart" in cluster.network.moved


def test_a_lost_connection_excuses_new_reads_until_the_earlier_ones_end():
    with loading.load("nixl-pull")() as cluster:
        cluster.deployment = Deployment(async_scheduling=False)
        cluster.start(prefill_blocks=4, decode_blocks=4)

        def hand_off(name):
            cluster.router.submit(name)
            cluster.prefill.step()
            cluster.router.hand_off(name)
            cluster.decode.step()
            cluster.network.complete_handshakes()
            cluster.decode.step()

        hand_off("earlier")
        cluster.network.fail_next_post(disconnects=True)
        hand_off("lost")
        hand_off("refused")
        assert str(cluster.decode.answers_by_name["refused"].finish_reason) == "error"
        cluster.run_to_rest()
        hand_off("later")
        assert "later" not in cluster.journal.excused
        cluster.settle()


@pytest.mark.parametrize("name", ["NixlPullConnector", "NixlPushConnector"])
def test_the_contract_holds_a_transfer_back_with_no_adapter_given(name):
    target = Target({"kv_connector": name, "kv_role": "kv_producer", "kv_buffer_device": "cuda"})
    with loading.load("contract", target)() as cluster:
        cluster.start(pair=True)
        cluster.router.submit("a")
        cluster.prefill.step()
        cluster.router.hand_off("a")
        for _ in range(5):
            cluster.decode.step()
            cluster.prefill.step()
        calls = cluster.calls_of("a")
        assert (calls.is_loading, calls.landed) == (True, 0)
        cluster.settle()
        assert calls.landed == 1


def test_each_hold_that_queued_behind_another_gets_its_timeout(monkeypatch):
    subject = installed.by_name()["MultiConnector:multi-nixl"]
    new_cluster = loading.load("contract", replace(subject.target, timeout=2))
    # As beside a cache whose threads the rig cannot hold.
    monkeypatch.setattr("gen.rig.adapters.multi.caches.CacheAdapter.holds_everything", False)
    with new_cluster() as cluster:
        cluster.deployment = Deployment(small_pool=True, fault=("transfer", 1, "down"))
        cluster.start(room=1, pair=True)
        for name in "abc":
            cluster.router.submit(name)
        cluster.settle()
        assert cluster.faults.has_fired and not cluster.doubts
