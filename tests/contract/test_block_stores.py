"""A block store's ordinary mistakes each break a named property, in the default sample."""

import functools
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gen.rig import environment, loading
from gen.rig.contract import target
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation
from gen.run import expectations
from gen.run.deployments import judging, probing, replay, sample, subjects
from tests.contract.conftest import outside

PROMISE = "tests.contract.block_store:Promise"
MISTAKES = {
    "NoSalt": ("NoHitAcrossSalts", Deployment(extra_key="cache_salt")),
    "SaltInTheFirstKeyOnly": ("NoHitAcrossSalts", Deployment(extra_key="cache_salt")),
    "NoAdapter": ("RightKV", Deployment(extra_key="lora")),
    "NoImages": ("RightKV", Deployment(extra_key="image")),
    "NoPrefix": ("RightKV", Deployment(equal_blocks=True)),
    "NoRank": ("RightKV", Deployment(tensor_parallel_size=(2, 2))),
    "SavesHalfComputed": ("RightKV", Deployment(max_num_batched_tokens=48)),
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


@functools.cache
def default_sample():
    subject = subjects.of_user(store("BlockStore"), environment.installed_release())
    tests = expectations.read_folder(Path(__file__).parents[1] / "generated")
    return sample.of(probing.probed(subject), tests).cases


def unexpected(case):
    return judging.judge(case, replay.run(case, case.subject.load())).unexpected


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_breaks_its_property(name):
    broken, needed = MISTAKES[name]

    def shows_it(case):
        wrong = replace(case, subject=replace(case.subject, target=store(name)))
        return any(re.match(broken, str(each)) for each in unexpected(wrong))

    cases = [c for c in default_sample() if needed.changes.items() <= c.deployment.changes.items()]
    assert any(map(shows_it, sorted(cases, key=lambda each: len(each.deployment.changes))))


@pytest.mark.parametrize(
    "deployment", {repr(d): d for _, d in MISTAKES.values()}.values(), ids=repr
)
def test_without_the_mistake_it_passes(deployment):
    assert serve(store("BlockStore", PROMISE), deployment)


def test_a_miss_counts_only_if_the_adapter_promises_a_hit():
    assert serve(store("StoresNothingAfterAHit"), Deployment())
    with pytest.raises(PropertyViolation, match=r"^LoadedAgain"):
        serve(store("StoresNothingAfterAHit", PROMISE), Deployment())
