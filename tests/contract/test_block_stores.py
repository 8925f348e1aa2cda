"""A block store's ordinary mistakes each break a named property, under the deployment they need."""

import pytest

from gen.rig import loading
from gen.rig.contract import target
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation
from tests.contract.conftest import outside

PROMISE = "tests.contract.block_store:Promise"
MISTAKES = {
    "NoSalt": ("NoHitAcrossSalts", Deployment(extra_key="cache_salt")),
    "SaltInTheFirstKeyOnly": ("NoHitAcrossSalts", Deployment(extra_key="cache_salt")),
    "NoAdapter": ("RightKV", Deployment(extra_key="lora")),
    "NoImages": ("RightKV", Deployment(extra_key="image")),
    "NoPrefix": ("RightKV", Deployment(equal_blocks=True)),
    "NoRank": ("RightKV", Deployment(tensor_parallel_size=(2, 2))),
    "SavesHalfComputed": ("RightKV", Deployment(max_num_batched_tokens=48, prompt_tokens=32)),
    "SavesOneTokenEarly": ("RightKV", Deployment()),
    "SavesDrafts": ("RightKV", Deployment(speculative_method="ngram", async_scheduling=False)),
    "SavesOnlyGroupZero": ("RightKV", Deployment(model="sliding")),
    "CountsThePrefixCache": ("NoCrash.* the prefix cache has", Deployment()),
    "LoadsOverTheLocalHit": ("RightKV", Deployment()),
    "HitsTheLastToken": ("NoCrash.* none of its 96 to compute", Deployment()),
}


def serve(connector, deployment, **settings):
    with loading.load("contract", connector)() as cluster:
        cluster.deployment = deployment
        cluster.start(**settings)
        cluster.router.submit("a")
        cluster.settle()
        return sum(calls.loads for calls in cluster.requests)


def store(name, adapter=None):
    config = outside(name, "tests.contract.block_store") | {"kv_role": "kv_both"}
    return Target(config, adapter, habits=target.Habits(start_error=""))  # It is known to start.


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_breaks_its_property(name):
    broken, deployment = MISTAKES[name]
    with pytest.raises(PropertyViolation, match=f"^{broken}"):
        serve(store(name), deployment)


@pytest.mark.parametrize(
    "deployment", {repr(d): d for _, d in MISTAKES.values()}.values(), ids=repr
)
def test_without_the_mistake_it_passes(deployment):
    assert serve(store("BlockStore", PROMISE), deployment)


def test_a_miss_counts_only_if_the_adapter_promises_a_hit():
    assert serve(store("StoresNothingAfterAHit"), Deployment())
    with pytest.raises(PropertyViolation, match=r"^LoadedAgain"):
        serve(store("StoresNothingAfterAHit", PROMISE), Deployment())
