"""LoadedAgain fires for each way in which a connector can stop doing its job."""

import importlib

import pytest

from gen.rig.journal import PropertyViolation
from tests.rig.sabotage import rewrite

SCHEDULER = "vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler"
MANAGER = "vllm.v1.kv_offload.cpu.manager"


def finds_nothing(real, *args, **keywords):
    return 0


def finds_one_block(real, *args, **keywords):
    found = real(*args, **keywords)
    return found and min(found, 32)


def stores_nothing(real, manager, keys, *args, **keywords):
    return real(manager, [], *args, **keywords)


def asks_for_another_key(real, manager, key, *args, **keywords):
    return real(manager, key[::-1], *args, **keywords)


def has_one_chunk(real, manager):
    return real(manager) - 1


@pytest.mark.connector("offloading")
@pytest.mark.parametrize(
    ("module", "method", "replacement", "loaded"),
    [
        (SCHEDULER, "OffloadingConnectorScheduler._lookup", finds_nothing, 0),
        (SCHEDULER, "OffloadingConnectorScheduler._lookup", finds_one_block, 32),
        (MANAGER, "CPUOffloadingManager.prepare_store", stores_nothing, 0),
        (MANAGER, "CPUOffloadingManager.lookup", asks_for_another_key, 0),
        (MANAGER, "CPUOffloadingManager._get_num_free_chunks", has_one_chunk, 0),
    ],
)
def test_a_tier_that_is_not_used(cluster, monkeypatch, module, method, replacement, loaded):
    owner, name = method.split(".")
    kind = getattr(importlib.import_module(module), owner)
    real = getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args, **keywords: replacement(real, *args, **keywords))
    cluster.start(blocks=2)
    with pytest.raises(PropertyViolation) as raised:
        cluster.settle()
    (violation,) = raised.value.violations
    assert violation.property == "LoadedAgain" and f"and {loaded} of them" in violation.detail


@pytest.mark.connector("offloading")
def test_the_prompts_of_the_test_are_asked_for_too(cluster):
    cluster.start()
    cluster.warm_up("a")
    cluster.engine.core.scheduler.connector.reset_cache()
    with pytest.raises(PropertyViolation, match="LoadedAgain"):
        cluster.settle()


@pytest.mark.connector("offloading")
def test_a_tier_that_is_full_may_evict(cluster):
    cluster.start(tier_chunks=1)
    cluster.warm_up("a")
    cluster.warm_up("b")
    cluster.settle()
    assert 31 in [calls.computed_from for calls in cluster.engine.calls.values()]


@pytest.mark.connector("nixl-pull")
def test_between_p_and_d_it_is_a_failure_without_fault(cluster, monkeypatch):
    target = "connector_scheduler.request_finished"
    rewrite(monkeypatch, target, "do_remote_prefill=is_p_node", "do_remote_prefill=False")
    cluster.start()
    cluster.router.submit("a")
    with pytest.raises(PropertyViolation, match=r"NoFailureWithoutFault .* is prefilled again"):
        cluster.settle()
