"""The connectors that offload, and MultiConnector: the default sample notices bugs put back."""

import functools
from pathlib import Path

import pytest

from gen.rig import environment, loading
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.factory import multi
from gen.rig.factory.offloading import OFFLOADING
from gen.run import expectations
from gen.run.deployments import judging, replay, sample, subjects
from tests.rig import sabotage

V1 = "vllm.distributed.kv_transfer.kv_connector.v1"
CLASSES = {
    "offloading": (f"{V1}.offloading.scheduler", "OffloadingConnectorScheduler"),
    "simple": ("vllm.v1.simple_kv_offload.manager", "SimpleCPUOffloadScheduler"),
    "multi": (f"{V1}.multi_connector", "MultiConnector"),
}
NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
UNPINNED = "simple.get_num_new_matched_tokens", "self.cpu_block_pool.touch(pin_blocks)", "pass"
# Each has its subject, its edits, the deployments to try, and the properties that may break.
PUT_BACK = {
    "a lookup ignores unfinished jobs": (
        "offloading",
        [("offloading.get_num_new_matched_tokens", "if req_status.transfer_jobs:", "if False:")],
        lambda d: d.fault and not d.options,
        {"NoCrash"},
    ),
    "a load reserves no blocks": (
        "offloading",
        [("scheduler.schedule", "reserved_blocks=reserved_blocks", "reserved_blocks=0")],
        lambda d: d == Deployment(small_pool=True),
        {"RequestEnds"},
    ),
    "a hit is not pinned": (
        "simple-cpu-offload",
        [UNPINNED, ("simple._free_pending_cpu_hit", "if blocks_to_free:", "if False:")],
        lambda d: d == Deployment(small_tier=True, options={"defer_async_loads": True}),
        {"RightKV", "NoCrash"},
    ),
    "extra saves count from three children": (
        "multi-caches",
        [("multi._aggregate_request_finished", "async_saves > 1", "async_saves > 2")],
        lambda d: d == Deployment(),
        {"ReportedOnce"},
    ),
    "the first range that ends reports the load": (
        "multi-caches",
        [("multi.get_transfer_results", "if progress.unfinished_connector_indices:", "if False:")],
        lambda d: d == Deployment(options={"load_policy": "range_aware"}),
        {"ReportedOnce", "RightKV"},
    ),
}


@functools.cache
def sample_of(label):
    tests = expectations.read_folder(Path(__file__).parents[1] / "generated")
    every = subjects.built_in(environment.installed_release(), timeout=1)
    subject = next(each for each in every if each.aliases[0] == label)
    return subject.load(), sample.of(subject, tests).cases


@pytest.mark.parametrize(("label", "edits", "where", "broken"), PUT_BACK.values(), ids=PUT_BACK)
def test_the_sample_notices_a_bug_that_is_put_back(monkeypatch, label, edits, where, broken):
    new_cluster, cases = sample_of(label)
    monkeypatch.setattr(sabotage, "CLASSES", sabotage.CLASSES | CLASSES)
    for edit in edits:
        sabotage.rewrite(monkeypatch, *edit)

    def unexpected(case):
        verdict = judging.judge(case, replay.run(case, new_cluster))
        return {each.property for each in verdict.unexpected}

    case = next((c for c in cases if where(c.deployment) and unexpected(c) & broken), None)
    assert case
    monkeypatch.undo()
    assert not unexpected(case)


@pytest.mark.parametrize("options", [{}, {"load_policy": "range_aware"}], ids=["first", "ranges"])
def test_nixl_beside_a_store_needs_no_adapter(options):
    with loading.load("contract", Target(multi.of(OFFLOADING, NIXL)))() as cluster:
        cluster.deployment = Deployment(options=options)
        cluster.start(pair=True)
        cluster.router.submit("a")
        cluster.settle()
        assert cluster.calls_of("a").landed


@pytest.mark.parametrize(
    ("tier", "ranks", "loads"),
    [("fs", (2, 2), 1), ("tiering", (2, 1), 0), ("tiering-canonical", (2, 1), 1)],
)
def test_engines_share_files_only_in_a_layout_that_both_read(tier, ranks, loads):
    deployment = Deployment(tensor_parallel_size=ranks, options={"tier": tier})
    with loading.load("contract", Target(OFFLOADING))() as cluster:
        cluster.deployment = deployment
        cluster.start(pair=True)
        for engine in cluster.engines:
            engine.add(engine.name, cluster.setup.shape.prompt("a"), None)
            cluster.run_to_rest()
        assert cluster.decode.calls[cluster.decode.request_id("decode")].landed == loads
        assert not cluster.journal.violations
