"""The built-in adapters of HF3FS and of the connectors without real KV each catch a mistake."""

import importlib
from unittest import mock

import pytest

from gen.rig import factory, loading
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation

V1 = "vllm.distributed.kv_transfer.kv_connector.v1"


def new_cluster(label):
    return loading.load("contract", Target(factory.configs()[label]))()


def serve_a_hit(cluster):
    cluster.deployment = Deployment()
    cluster.start()
    cluster.warm_up("a")
    cluster.router.submit("a")
    cluster.settle()


def test_hf3fs_loads_only_once_it_is_let():
    with new_cluster("hf3fs") as cluster:
        cluster.start()
        cluster.warm_up("a")
        cluster.router.submit("a")
        for _ in range(4):
            cluster.engine.step()
        assert cluster.calls_of("a").is_loading and not cluster.calls_of("a").landed
        cluster.transfers.finish("a")
        assert cluster.calls_of("a").landed == 1
        cluster.settle()


def test_a_failed_synchronous_load_that_is_flagged_is_no_wrong_kv():
    """The scheduler frees the request's blocks before its connector hears of the failure."""
    with new_cluster("decode-bench") as cluster:
        cluster.deployment = Deployment()
        cluster.start()
        half, engine = cluster.engine.worker.connector, cluster.engine
        half.start_load_kv = lambda *_, **__: None
        half.get_block_ids_with_load_errors = lambda: {*engine.block_tables.get(request_id, ())}
        cluster.router.submit("a")
        request_id = engine.request_id("a")
        cluster.journal.record_fault(["a"])
        cluster.run_to_rest()
        assert str(engine.answers_by_name["a"].finish_reason) == "error"
        assert not cluster.journal.violations


def test_a_filled_slot_before_the_window_is_no_wrong_kv_for_a_later_hit():
    with new_cluster("decode-bench") as cluster:
        cluster.deployment = Deployment(model="sliding", max_num_batched_tokens=32)
        cluster.start(room=3, pair=False, loads="async")
        cluster.settle()
        assert not cluster.journal.violations


@pytest.mark.parametrize(
    ("label", "module", "name", "mistake"),
    [
        (
            "hf3fs",
            "hf3fs.hf3fs_connector",
            "HF3FSKVConnector._gather_or_scatter_kv_caches",
            lambda real: lambda self, blocks, *rest: real(self, blocks[:1], *rest),
        ),
        (
            "decode-bench",
            "decode_bench_connector",
            "DecodeBenchConnectorWorker._fill_blocks",
            lambda real: lambda self, group, blocks, n: real(self, group, blocks[:-1], n),
        ),
        (
            "hidden-states",
            "example_hidden_states_connector",
            "ExampleHiddenStatesConnector.request_finished",
            lambda real: lambda self, request, blocks: real(self, request, blocks[::-1]),
        ),
    ],
    ids=["hf3fs", "decode-bench", "hidden-states"],
)
def test_a_wrong_list_of_blocks_is_caught(label, module, name, mistake):
    with new_cluster(label) as cluster:
        kind, method = name.split(".")
        owner = getattr(importlib.import_module(f"{V1}.{module}"), kind)
        wrong = mock.patch.object(owner, method, mistake(getattr(owner, method)))
        with wrong, pytest.raises(PropertyViolation, match="RightKV"):
            serve_a_hit(cluster)
