"""The machine can fail, fails alike every time, and says why in a test that fails too."""

import random
import runpy
from dataclasses import replace

import pytest

from gen.findings import installed
from gen.fuzz import failures, plans
from gen.fuzz.branches import Branches
from gen.fuzz.machine import Campaign
from gen.fuzz.nixl_pull import NixlPull
from gen.rig.deployment import Deployment
from gen.rig.journal import PropertyViolation
from gen.run.record import Record
from gen.run.recorder import Recorder
from gen.run.releases import table
from gen.run.verdicts import Outcome, Verdict
from model.lang import loader
from model.lang.narration import Call

SPEC = loader.find("nixl-pull")


def with_defaults(name):
    subject = installed.by_name()[name]
    choices = {key: each[:1] for key, each in subject.space.choices.items()}
    return replace(subject, space=replace(subject.space, choices=choices, faults={}))


def test_its_assumptions_are_the_specs():
    spec = loader.load(SPEC, loader.load(SPEC).releases[table().newest])
    needed = {n for n, each in spec.parameters.items() if each.is_assumption and spec.values[n]}
    assert set(NixlPull.assumptions) == needed


def test_a_seed_fixes_the_run():
    def steps(seed):
        return Campaign(installed.by_name()["offloading"]).run(random.Random(seed)).record.steps

    assert steps(1) == steps(1) != steps(2)


def test_a_steps_events_are_seen_though_another_clients_hand_off_follows_it():
    with installed.by_name()["nixl-pull"].load()() as cluster:
        record = Recorder(cluster).record
        cluster.deployment = Deployment(other_requests=2, max_num_batched_tokens=32)
        cluster.start(decode_blocks=8, prefill_blocks=8)
        world, heard = NixlPull("nixl-pull", cluster, record, 2, ()), []
        world.observe = lambda call, before, signals: heard.extend(signals)
        for name in "ab":
            world.do(Call("router.submit", (name,), {"own_tokens": 12}))
        for _ in range(12):
            world.do(Call("prefill.step"))
            world.do(Call("router.hand_off", ("a",)))
        assert any("hand_off('other" in each for each in record.steps)
        assert heard == [each for step in record.signals[1:] for each in step]


def test_every_connector_has_plans_that_it_supports():
    source = random.Random(0)
    for subject in installed.by_name().values():
        strategy = plans.plans(subject)
        old, new = plans.draw(strategy, source), plans.draw(strategy, source)
        for plan in old, new, plans.cross(subject, old, new, source):
            assert not subject.space.unsupported(plan.deployment)


def test_a_run_with_new_branches_is_varied(monkeypatch):
    crossed, cross = [], plans.cross
    monkeypatch.setattr(plans, "cross", lambda *each: crossed.append(each) or cross(*each))
    monkeypatch.setattr("gen.fuzz.machine._MEASURED", 1)
    monkeypatch.setattr(plans, "STEPS", 10)
    for branches in None, Branches():
        campaign, source = Campaign(with_defaults("offloading"), (), branches), random.Random(0)
        for _ in range(20 if branches else 4):
            if not crossed:
                campaign.run(source)
        assert bool(crossed) == bool(branches)


def test_a_deployment_that_always_meets_a_finding_is_seldom_drawn(monkeypatch):
    def run(case, *_):
        salted.append(case.deployment.extra_key == "cache_salt")
        return Record()

    def judge(*_):
        return Verdict(Outcome.REPRODUCED, None, ["example-ignores-salt"] * salted[-1])

    monkeypatch.setattr("gen.run.deployments.replay.run", run)
    monkeypatch.setattr("gen.run.deployments.judging.judge", judge)
    subject, salted, source = with_defaults("ExampleConnector:example"), [], random.Random(0)
    choices = {**subject.space.choices, "extra_key": ("cache_salt", None)}
    campaign = Campaign(replace(subject, space=replace(subject.space, choices=choices)))
    for _ in range(60):
        campaign.run(source)
    assert 0 < sum(salted) < 36  # Three in four would be.


def test_without_an_assumption_it_finds_that_finding(tmp_path):
    campaign = Campaign(with_defaults("nixl-pull"), ["NO_ABORT_AFTER_PIN"])
    runs = (campaign.run(random.Random(seed)) for seed in range(60))
    found = next(each for each in runs if each.verdict.unexpected)
    case = failures.shrunk(campaign, found)
    assert case.ordering.steps[-2].startswith("router.abort(")
    assert len(case.ordering.steps) < len(found.record.steps)

    written = runpy.run_path(failures.write_test(tmp_path, "seed 0", case))["test_deployment"]
    with campaign.new_cluster() as cluster, pytest.raises(PropertyViolation, match="FreedWithout"):
        written(cluster)
