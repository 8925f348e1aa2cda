"""What the rig stands in for is there for a connector that it knows only by its config."""

import pytest

from gen.rig import loading
from gen.rig.contract.target import Target

OFFLOADING = {
    "kv_connector": "OffloadingConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"cpu_bytes_to_use": 2**20},
}
MULTI = {
    "kv_connector": "MultiConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"connectors": [OFFLOADING]},
}


@pytest.mark.parametrize("config", [OFFLOADING, MULTI])
def test_offloading_stores_and_loads_on_a_cpu(config):
    with loading.load("contract", Target(config))() as cluster:
        cluster.start()
        cluster.warm_up("a")
        cluster.router.submit("a")
        cluster.settle()
        assert cluster.calls_of("a").received == 1


def test_push_mode_pairs_the_two_halves_of_a_request():
    config = {"kv_connector": "NixlPushConnector", "kv_role": "kv_producer"}
    with loading.load("contract", Target(config | {"kv_buffer_device": "cpu"}))() as cluster:
        cluster.start(pair=True)
        cluster.router.submit("a")
        cluster.settle()
        assert cluster.calls_of("a").received == 1


def test_each_rank_has_its_own_place_in_the_groups(cluster):
    from vllm.distributed import parallel_state

    cluster.start(decode_ranks=2)
    for rank, worker in enumerate(cluster.decode.workers):
        with worker.as_this_process():
            assert parallel_state.get_tp_group().rank_in_group == rank
            assert parallel_state.get_world_group().world_size == 2
            assert parallel_state.get_pp_group().is_last_rank
    assert not parallel_state.model_parallel_is_initialized()
