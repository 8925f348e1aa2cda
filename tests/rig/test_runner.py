"""The rig treats a connector as vLLM's model runner does: its hooks, its graphs, its writes."""

import contextlib
import inspect
from dataclasses import replace

import pytest

from gen.rig import loading, model
from gen.rig.contract.target import Target
from gen.rig.journal import PropertyViolation
from tests.rig.driving import load, started

# The hooks that a hand-off in the rig does not reach, by what would bring them about.
NEVER_CALLED = {
    "sleep and wake_up": {"supports_sleep_mode", "unregister_kv_caches", "restore_kv_caches"},
    "a checkpoint": {"supports_checkpoint", "checkpoint_prepare", "checkpoint_restore"},
    "reset_prefix_cache(reset_connector=True)": {"reset_cache"},
    "a model that is not all full attention": {
        "get_loadable_window_group_ids",
        "only_restores_canonical_kv",
        "register_finished_partial_tail",
        "requests_sliding_window_replay",
    },
    "EAGLE": {"supports_lookahead_block_hashes"},
    "a limit on the loads in flight": {"may_load_async"},
    # The rest are called by vLLM's own code that the rig runs, and only not for NIXL in this test.
    "a running request with no room": {"has_pending_block_frees"},
    "MultiConnector": {
        "load_range_alignment",
        "supports_load_range",
        "update_state_after_alloc_for_range",
    },
    "a connector without the newer hook": {
        "get_finished",
        "request_finished",
        "set_xfer_handshake_metadata",
    },
    "the connector itself": {"role"},
}


@pytest.fixture
def base():
    from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1

    return KVConnectorBase_V1


@pytest.fixture
def nixl():
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl import NixlConnector

    return NixlConnector


def record_calls(monkeypatch, connector, names):
    calls = []

    def recording(name, real):
        def hook(self, *args, **keywords):
            calls.append((name, args, keywords))
            return real(self, *args, **keywords)

        return hook

    for name in names:
        real = inspect.getattr_static(connector, name)
        if isinstance(real, property):
            monkeypatch.setattr(connector, name, property(recording(name, real.fget)))
        elif isinstance(real, classmethod):
            monkeypatch.setattr(connector, name, classmethod(recording(name, real.__func__)))
        else:
            monkeypatch.setattr(connector, name, recording(name, real))
    return calls


def test_each_hook_is_called_or_is_known_not_to_be(cluster, monkeypatch, base, nixl):
    hooks = {name for name in vars(base) if not name.startswith("_")}
    calls = record_calls(monkeypatch, nixl, hooks)
    started(cluster, prefix_caching=True, decode_blocks=2, decode_tokens=2)
    cluster.router.submit("a")
    cluster.router.submit("b")
    cluster.settle()
    cluster.close()
    assert hooks - {name for name, *_ in calls} == set().union(*NEVER_CALLED.values())


def test_a_worker_starts_in_the_order_of_a_real_one(cluster, monkeypatch, nixl):
    order = ["get_mem_pool_context", "register_kv_caches", "reset_capture_state"]
    order += ["on_kv_cache_ready", "get_handshake_metadata"]
    calls = record_calls(monkeypatch, nixl, order)
    cluster.start()
    assert [name for name, *_ in calls] == 2 * order


def test_start_load_kv_gets_the_batch_and_a_context_unless_a_graph_runs(cluster, monkeypatch, nixl):
    started(cluster)
    calls = record_calls(monkeypatch, nixl, ["start_load_kv", "save_kv_layer"])
    cluster.router.submit("a")
    cluster.prefill.step()
    *layers, (_, _, keywords) = calls
    assert len(layers) == model.LAYERS
    assert keywords.pop("request_ids") == [cluster.prefill.request_id("a")]
    assert keywords.pop("num_tokens") == model.PROMPT_TOKENS
    assert keywords.pop("request_state_indices").tolist() == [0]
    assert keywords.keys() == {"scheduler_output", "attn_metadata"}
    calls.clear()
    cluster.run_to_rest()  # D computes only the prompt's last token, which is a decode.
    assert {name for name, *_ in calls} == {"start_load_kv"}
    assert [keywords["num_tokens"] for *_, keywords in calls if keywords] == [1]


@pytest.mark.parametrize(
    ("connector", "tokens", "zeroes_blocks", "is_right"),
    [
        ("LoadsAtStart", 33, True, True),
        ("LoadsByLayer", 34, False, True),
        ("LoadsByLayer", 33, False, False),
        ("SaysItLoadsByLayer", 33, True, True),
        ("NeedsTheContext", 34, False, True),
        ("NeedsTheContext", 33, False, False),
        ("LoadsBeforeZeroing", 34, False, True),
        ("LoadsBeforeZeroing", 34, True, False),
    ],
)
def test_a_load_has_to_survive_graphs_and_zeroing(
    monkeypatch, connector, tokens, zeroes_blocks, is_right
):
    config = {"kv_connector": connector, "kv_connector_module_path": "tests.rig.layerwise"}
    with loading.load("contract", Target(config | {"kv_role": "kv_both"}))() as cluster:
        configure = cluster.transport.configure
        cluster.transport.configure = lambda *args: replace(
            configure(*args), zeroes_blocks=zeroes_blocks
        )
        cluster.start(loads="sync")
        cluster.warm_up("a")
        cluster.router.submit("a", own_tokens=tokens)
        cluster.run_to_rest()
        assert cluster.calls_of("a").sync_loads == 1
        assert set(cluster.journal.violations) == (set() if is_right else {"RightKV"})


@pytest.mark.connector("offloading")
@pytest.mark.parametrize("is_flushed_first", [True, False])
def test_a_store_is_flushed_before_its_block_is_zeroed(cluster, monkeypatch, is_flushed_first):
    cluster.start(zeroes_blocks=True)
    if not is_flushed_first:
        worker = cluster.engine.worker
        monkeypatch.setattr(worker, "queue_write", cluster.engine.device.queue_write)
    cluster.router.submit("a")
    cluster.router.submit("b")
    cluster.engine.step()
    cluster.engine.step()
    wrong = pytest.raises(PropertyViolation, match="stored under its key")
    with contextlib.nullcontext() if is_flushed_first else wrong:
        cluster.settle()


def test_blocks_are_copied_behind_the_pass_in_flight_and_after_zeroing(cluster, monkeypatch):
    cluster.start(async_scheduling="prefill", prefill_blocks=2)
    engine, scheduler = cluster.prefill, cluster.prefill.core.scheduler
    cluster.router.submit("a")
    engine.schedule()
    (source,) = engine.block_owners
    (target,) = engine.pool.free
    schedule, writes = scheduler.schedule, [([target], [(source, target)])]

    def with_writes(*arguments):
        output = schedule(*arguments)
        output.new_block_ids_to_zero, output.kv_cache_block_copies = writes.pop()
        return output

    monkeypatch.setattr(scheduler, "schedule", with_writes)
    engine.schedule()
    engine.launch()
    engine.launch()
    engine.end_step()
    kv = engine.worker.cache.tensors[0][..., :-1]
    assert kv[source].any() and kv[target].equal(kv[source])


def test_draft_tokens_reach_the_scheduler_and_then_the_connector(cluster, monkeypatch, nixl):
    calls = record_calls(monkeypatch, nixl, ["build_connector_meta"])
    started(cluster, draft_tokens=2, decode_blocks=2)
    cluster.router.submit("a", decode_tokens=7)
    cluster.settle()
    drafts = [
        each for _, (output,), _ in calls for each in output.scheduled_spec_decode_tokens.values()
    ]
    assert drafts.count(2 * [model.SAMPLED_TOKEN]) == 2
    assert len(cluster.decode.answers_by_name["a"].new_token_ids) == 3


def test_with_a_drafter_saves_end_after_the_results_are_taken(cluster, monkeypatch, nixl):
    started(cluster, draft_tokens=1, decode_blocks=2)
    calls = record_calls(monkeypatch, nixl, ["wait_for_save", "get_transfer_results"])
    load(cluster, "a")
    assert [name for name, *_ in calls[:2]] == ["get_transfer_results", "wait_for_save"]
