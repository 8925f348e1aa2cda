"""Each layout of the KV cache moves the right KV, and the monitors see every part of it."""

import json

import numpy as np
import pytest

from gen.rig import loading, model, real_models
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.errors import NotExercised, RigError
from tests.rig.driving import reason

SLIDING, MAMBA, MLA = (Deployment(model=name) for name in ("sliding", "mamba", "mla"))
PLAIN_MAMBA = Deployment(model="mamba", enable_prefix_caching=False)
EAGLE = Deployment(speculative_method="eagle", max_tokens=40)
LAST = 99  # the position of a prompt's last token, which D computes


def start(cluster, deployment, **settings):
    cluster.deployment = deployment
    cluster.start(**settings)
    return cluster.engines[-1]


def prefilled(cluster, deployment):
    """Returns the tables that P keeps for D."""
    start(cluster, deployment)
    cluster.router.submit("a")
    while "a" not in cluster.router.in_hand:
        cluster.prefill.step()
    return cluster.prefill.pool.groups[cluster.prefill.request_id("a")]


def spoil(layer, table, position):
    """Flip the lowest bit of one value: of this position, or of the state before it."""
    index, offset = divmod(position - layer.is_state, layer.block_size)
    place = (0, 0, -1) if layer.is_state else (0, -1, offset)
    layer.by_block.numpy().view(np.uint32)[(table[index], *place, 5)] ^= 1


def violations(cluster):
    cluster.run_to_rest()
    found = {name: each.detail for name, each in cluster.journal.violations.items()}
    cluster.journal.violations.clear()
    return found


def own(**changes):
    return pytest.param(Deployment(**changes), id=Deployment(**changes).label)


@pytest.mark.parametrize(
    "deployment",
    [
        own(model="sliding", tensor_parallel_size=(2, 1), max_num_batched_tokens=48),
        own(model="sliding:40", block_size=(16, 16)),
        own(model="mamba", tensor_parallel_size=(1, 2), speculative_method="ngram", max_tokens=40),
        own(model="mamba", enable_prefix_caching=False, speculative_method="eagle", max_tokens=9),
        own(model="mla", tensor_parallel_size=(1, 2), max_num_batched_tokens=32),
        own(model="mamba,mla", async_scheduling=False),
        own(model="mamba", kernel_block_size=16),
        own(block_size=(32, 64), enable_kv_checksum=True),
    ],
)
def test_nixl_moves_the_right_kv(cluster, deployment):
    decode = start(cluster, deployment)
    cluster.router.submit("a")
    assert violations(cluster) == {}
    assert decode.calls[decode.request_id("a")].computed_from == LAST
    assert reason(cluster, "a") == "length"


@pytest.mark.parametrize(
    ("deployment", "number", "position", "is_needed"),
    [
        (SLIDING, 0, LAST - 31, True),
        (SLIDING, 0, LAST - 32, False),
        (SLIDING, 2, LAST - 1, True),
        (SLIDING, 3, 0, True),
        (MAMBA, 0, LAST, True),
        (MAMBA, 4, LAST, True),
        (MAMBA, 5, 40, True),
        (PLAIN_MAMBA, 1, LAST, True),
        (MLA, 1, 64, True),
        (EAGLE, 2, LAST - 1, True),
    ],
)
def test_one_spoiled_bit_shows_where_it_is_needed(cluster, deployment, number, position, is_needed):
    tables = prefilled(cluster, deployment)
    layer = cluster.prefill.worker.cache.layers[number]
    spoil(layer, tables[layer.group], position)
    assert [*violations(cluster)] == ["RightKV"] * is_needed


def test_a_draft_beyond_a_prompt_that_nixl_has_cut_is_no_former_owners_load(cluster):
    changes = {"speculative_method": "eagle", "async_scheduling": False, "small_pool": True}
    changes |= {"prompt_tokens": 64, "max_tokens": 1, "extra_key": "lora"}
    start(cluster, Deployment(**PLAIN_MAMBA.changes, **changes))
    cluster.router.submit("a")
    cluster.settle()
    assert reason(cluster, "a") == "length"


def test_a_state_that_goes_to_the_wrong_rank_shows(cluster):
    prefilled(cluster, Deployment(model="mamba", tensor_parallel_size=(2, 2)))
    tables = cluster.prefill.pool.groups[cluster.prefill.request_id("a")]
    first, second = (worker.cache.layers[0] for worker in cluster.prefill.workers)
    second.tensor[tables[first.group][-1]] = first.tensor[tables[first.group][-1]]
    assert "(mamba)" in violations(cluster)["RightKV"]


@pytest.mark.parametrize("is_spoiled", [False, True])
@pytest.mark.parametrize("name", ["sliding", "mamba"])
def test_a_checksum_fails_the_load_of_spoiled_kv(cluster, name, is_spoiled):
    deployment = Deployment(model=name, enable_kv_checksum=True, tensor_parallel_size=(1, 2))
    tables = prefilled(cluster, deployment)
    layer = cluster.prefill.worker.cache.layers[0]
    if is_spoiled:
        spoil(layer, tables[layer.group], LAST)
    assert [*violations(cluster)] == ["NoFailureWithoutFault"] * is_spoiled
    assert reason(cluster, "a") == ("error" if is_spoiled else "length")


@pytest.mark.parametrize("is_async", [False, True])
def test_rejected_drafts_leave_other_kv_and_give_no_token(cluster, is_async):
    decode = start(
        cluster, Deployment(speculative_method="eagle", max_tokens=40, async_scheduling=is_async)
    )
    passes, forward = [], decode.worker.cache.forward
    decode.worker.cache.forward = lambda work: passes.append(work) or forward(work)
    cluster.router.submit("a")
    assert violations(cluster) == {}
    assert {work.rejected for work in passes} == {0, 1, 2}
    assert [work.start for work in passes[1:]] == [work.accepted_end for work in passes[:-1]]
    work, layer = next(w for w in passes if w.rejected == 1), decode.worker.cache.layers[0]
    accepted = model.Work("a", work.prompt, work.tables, work.start, work.end)
    is_same = layer.computed(work).values == layer.computed(accepted).values
    assert is_same.all(axis=(1, 2)).tolist() == [True, True, False]


def test_mla_gets_the_settings_of_a_gpu(cluster):
    config = start(cluster, MLA).core.vllm_config
    assert config.model_config.use_mla and config.cache_config.block_size == 32
    assert config.cache_config.enable_prefix_caching
    assert config.scheduler_config.enable_chunked_prefill


def test_a_connector_sees_the_kernels_blocks(cluster):
    cache = start(cluster, Deployment(model="mamba", kernel_block_size=16)).worker.cache
    attention, state = cache.attention[0].tensor, cache.states[0].tensor
    assert (len(attention), attention.shape[2]) == (2 * cache.blocks, 16)
    assert len(state) == cache.blocks
    assert cache.block_at(attention[7].data_ptr()) == cache.block_at(state[3].data_ptr()) == 3
    assert cache.block_at(0) is None


def under_the_contract(connector, **extra):
    config = {"kv_connector": connector, "kv_role": "kv_both", "kv_connector_extra_config": extra}
    return loading.load("contract", Target(config))()


def test_a_connector_without_hma_gets_one_group_for_a_sliding_window():
    with under_the_contract("ExampleConnector") as cluster:
        assert {layer.group for layer in start(cluster, SLIDING).worker.cache.layers} == {0}


def test_a_connector_without_hma_is_refused_a_mamba_hybrid():
    refusal = pytest.raises(NotExercised, match="SupportsHMA")
    with under_the_contract("ExampleConnector") as cluster, refusal:
        start(cluster, MAMBA)


@pytest.mark.parametrize(
    ("name", "number", "position"),
    [
        ("sliding", None, None),
        ("sliding", 2, 96 - 31),
        ("mamba", None, None),
        ("mamba", 1, 96),
        ("mla", None, None),
        ("mla", 1, 0),
    ],
)
def test_the_contract_follows_a_load_on_each_rank(name, number, position):
    with under_the_contract("OffloadingConnector", cpu_bytes_to_use=2**23) as cluster:
        engine = start(cluster, Deployment(model=name, tensor_parallel_size=(2, 2)))
        cluster.router.submit("earlier", prompt="a")
        cluster.run_to_rest()
        cluster.settler.forget_local_kv(engine)
        cluster.router.submit("a")
        cluster.catch_up(a="loaded")
        if number:
            layer = engine.workers[1].cache.layers[number]
            spoil(layer, engine.pool.groups[engine.request_id("a")][layer.group], position)
        assert [*violations(cluster)] == ["RightKV"] * bool(number)
        assert (cluster.calls_of("a").computed_from, cluster.calls_of("a").loads) == (96, 1)


@pytest.mark.parametrize("rank", [None, 0, 1])
def test_the_contract_tells_a_checkpoint_from_a_write_into_a_free_block(rank):
    deployment = Deployment(model="mamba", async_scheduling=False, tensor_parallel_size=(2, 2))
    with under_the_contract("OffloadingConnector", cpu_bytes_to_use=2**23) as cluster:
        engine = start(cluster, deployment)
        cluster.router.submit("a")
        cluster.run_to_rest()
        if rank is not None:
            engine.workers[rank].cache.states[0].tensor[engine.pool.free[0], 0, 0, 5] += 1
        engine.check_blocks()
        assert [*violations(cluster)] == ["NoUseAfterFree"] * (rank is not None)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "qwen2", "sliding_window": 4096, "use_sliding_window": False}, "full"),
        ({"model_type": "mistral", "sliding_window": 2047}, "sliding:47,sliding:47"),
        ({"model_type": "gemma2", "sliding_window": 4096}, "sliding"),
        ({"model_type": "cohere2", "sliding_window": 4096}, "sliding:33," * 3 + "full"),
        (
            {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 128},
            "sliding",
        ),
        (
            {"text_config": {"model_type": "gemma3_text", "sliding_window": 16, "n_layer": 62}},
            "sliding,sliding,sliding,full",
        ),
        ({"hybrid_override_pattern": "M-M*-M-M*E"}, "mamba"),
        ({"full_attention_interval": 4, "linear_conv_kernel_dim": 4}, "mamba,mamba,mamba,full"),
        ({"kv_lora_rank": 512}, "mla"),
        (
            {"kv_lora_rank": 512, "linear_attn_config": {"full_attn_layers": [4, 8, 12]}},
            "mamba,mamba,mamba,mla",
        ),
    ],
)
def test_a_real_model_is_scaled_down(tmp_path, config, expected):
    (tmp_path / "config.json").write_text(json.dumps({"num_hidden_layers": 12} | config))
    assert real_models.scale_down(tmp_path) == real_models.ScaledDown(expected, [])


def test_what_the_rig_lacks_of_a_real_model_is_named(tmp_path):
    config = {"num_hidden_layers": 61, "kv_lora_rank": 512, "index_topk": 2048}
    (file := tmp_path / "other.json").write_text(json.dumps(config))
    assert "indexer" in real_models.scale_down(file).left_out[0]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (None, "No such file"),
        ("{", "Expecting"),
        ("[]", "not a JSON object"),
        ("{}", "no 'num_hidden_layers'"),
        ('{"is_encoder_decoder": true}', "no cross-attention"),
        ('{"text_config": {"attention_chunk_size": 8192}}', "no chunked local attention"),
        ('{"layer_types": ["full_attention", "novel"]}', "no layer like 'novel'"),
        ('{"layer_types": ["mamba"]}', "no attention layer"),
        ('{"num_hidden_layers": 2, "state_size": 16}', "which layers are of attention"),
    ],
)
def test_a_model_that_the_rig_cannot_run_is_refused(tmp_path, text, why):
    if text:
        (tmp_path / "config.json").write_text(text)
    with pytest.raises(RigError, match=why):
        real_models.scale_down(tmp_path)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"model": "ful"}, "neither one of"),
        ({"model": "mla,full"}, "all of MLA, or none"),
        ({"block_size": (24, 24)}, "a multiple of 16"),
        ({"kernel_block_size": 64}, "does not divide 32"),
    ],
)
def test_a_model_that_cannot_be_laid_out_is_refused(changes, why):
    with pytest.raises(ValueError, match=why):
        Deployment(**changes).model_of(0)
