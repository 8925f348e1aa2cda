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
    "tiering": ("vllm.v1.kv_offload.tiering.manager", "TieringOffloadingManager"),
}
MISTAKES = {
    "nothing is written to the files": (
        "offloading",
        Deployment(options={"tier": "tiering"}),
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
    "a load that has ended counts towards the limit": (
        "nixl-pull",
        Deployment(other_requests=2),
        ("scheduler._set_kv_fetch_stage", "self._kv_fetch_counts[prev_stage] -= 1", "pass"),
        "RequestEnds",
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
