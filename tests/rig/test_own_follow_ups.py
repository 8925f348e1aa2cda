"""The follow-ups that only one connector gets, each with a mistake for it to show."""

import pytest

from gen.rig import loading
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation
from tests.rig import sabotage

_OFFLOADING = "vllm.distributed.kv_transfer.kv_connector.v1.offloading"
CLASSES = {
    "offloading": (f"{_OFFLOADING}.scheduler", "OffloadingConnectorScheduler"),
    "on_preemption": (f"{_OFFLOADING}.store_triggers.on_preemption", "OnPreemptionStoreHandler"),
    "cpu": ("vllm.v1.kv_offload.cpu.manager", "CPUOffloadingManager"),
    "lru": ("vllm.v1.kv_offload.cpu.policies.lru", "LRUCachePolicy"),
    "tiering": ("vllm.v1.kv_offload.tiering.manager", "TieringOffloadingManager"),
}
TIERING = Deployment(options={"tier": "tiering"})
MISTAKES = {
    "nothing is written to the files": (
        "offloading",
        TIERING,
        ("tiering.complete_store", "if success and keys:", "if False:"),
        "LoadedAgain",
    ),
    "a second sighting is not counted": (
        "offloading",
        Deployment(options={"store_threshold": 2}),
        ("cpu._record_accesses", "self.counts[key] += 1", "pass"),
        "LoadedAgain",
    ),
    "a hit does not make a chunk recent": (
        "offloading",
        Deployment(small_tier=True),
        ("cpu._prepare_load", "if record_access:", "if False:"),
        "LoadedAgain",
    ),
    "a preempted request is not stored": (
        "offloading",
        Deployment(options={"store_trigger": "on_preemption"}),
        ("on_preemption.build_store_jobs", "if committed_tokens <= 0:", "if True:"),
        "LoadedAgain",
    ),
    "a partial block is never found": (
        "offloading",
        Deployment(model="mamba", options={"prefix_match_unit": 16}),
        ("offloading._lookup_partial_tail_hit", "if hit:", "if False:"),
        "LoadedAgain",
    ),
    "a reset keeps the tier": (
        "offloading",
        Deployment(options={"reset_connector": True}),
        ("scheduler.reset_prefix_cache", "if reset_connector:", "if False:"),
        "RightKV",
    ),
    "a chunk that is being loaded outlives its invalidation": (
        "offloading",
        Deployment(small_tier=True),
        ("cpu._invalidate", "chunk.invalidated = True", "pass"),
        "RightKV",
    ),
    "the engine never rests": (
        "offloading",
        Deployment(),
        ("offloading.has_pending_push_work", "or self._retry_drains", "or True"),
        "CleanAtRest",
    ),
    "a first sighting is stored": (
        "offloading",
        Deployment(options={"store_threshold": 2}),
        ("cpu._prepare_store", "keys_to_store = admitted_keys", "pass"),
        "WithinLimits",
    ),
    "a prompt is evicted from its beginning": (
        "offloading",
        Deployment(small_tier=True),
        ("lru.on_request_finished", "reversed(", "list("),
        "LoadedAgain",
    ),
    "max_load_tokens is ignored": (
        "offloading",
        Deployment(external_hit="partial"),
        ("offloading._lookup_complete_chunks", "req_status.max_load_tokens is not None", "False"),
        "WithinLimits",
    ),
    "a read-only tier is written": (
        "offloading",
        Deployment(options={"tier": "tiering-canonical"}),
        ("tiering._should_store_to_tier", "not tier.access_mode.can_write", "False"),
        "WithinLimits",
    ),
    "back pressure is ignored": (
        "offloading",
        TIERING,
        ("tiering._should_store_to_tier", "detector.should_store(num_blocks)", "True"),
        "WithinLimits",
    ),
    "a whole request lacks what was stored already": (
        "offloading",
        TIERING,
        ("tiering.prepare_store", "if keys_already_in_primary:", "if False:"),
        "LoadedAgain",
    ),
    "a peer gets nothing from the files": (
        "offloading",
        TIERING,
        ("tiering._initiate_promotion", "self._queue_promotion(tier_idx, key, req_context)", ""),
        "LoadedAgain",
    ),
    "a chunk is reused while a failed promotion writes": (
        "offloading",
        TIERING,
        ("tiering._complete_deferred_releases", " and deferred.event.is_set()", ""),
        "RightKV",
    ),
    "a tier never hears of a request's end": (
        "offloading",
        TIERING,
        ("tiering._maybe_finalize_request", "tier.on_request_finished(state.req_context)", "pass"),
        "CleanAtRest",
    ),
    "a dead peer's layout is kept": (
        "nixl-pull",
        Deployment(options={"restarts": "prefill"}),
        ("base_worker._cleanup_remote_engine", "self.source_ranks.pop(engine_id, None)", "pass"),
        "CleanAtRest",
    ),
    "a dead peer stays loaded": (
        "nixl-pull",
        Deployment(options={"restarts": "prefill"}),
        ("base_worker._cleanup_remote_engine", "self.nixl_wrapper.remove_remote_agent", "str"),
        "CleanAtRest",
    ),
}


@pytest.mark.parametrize(
    ("spec", "deployment", "edit", "broken"), MISTAKES.values(), ids=list(MISTAKES)
)
def test_a_mistake_shows(spec, deployment, edit, broken, monkeypatch):
    new_cluster = loading.load_once(spec)
    monkeypatch.setattr(sabotage, "CLASSES", sabotage.CLASSES | CLASSES)
    sabotage.rewrite(monkeypatch, *edit)
    with new_cluster() as cluster:
        cluster.deployment = deployment
        cluster.start()
        cluster.router.submit("a")
        with pytest.raises(PropertyViolation) as raised:
            cluster.settle()
    assert broken in {each.property for each in raised.value.violations}


def test_a_request_with_a_hint_has_room_for_an_image():
    with loading.load_once("offloading")() as cluster:
        cluster.deployment = Deployment(small_tier=True, extra_key="image")
        cluster.start()
        cluster.settle()
    sent = " ".join(cluster.journal.descriptions.values())
    assert "releases a lease" in sent and "invalidates a lease" in sent
