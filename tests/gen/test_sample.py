"""The fixed sample covers what it says. Choosing it needs neither vLLM's code nor Hypothesis."""

import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import find, given, settings

from gen.rig.contract.target import Target
from gen.rig.deployment import CHOICES, Deployment
from gen.rig.journal import Violation
from gen.run import expectations
from gen.run.deployments import cover, judging, sample, strategies, subjects
from gen.run.deployments.space import Space
from gen.run.record import Record
from gen.run.releases import table
from gen.run.verdicts import Outcome

ROOT = Path(__file__).parents[2]
TESTS = expectations.read_folder(ROOT / "tests" / "generated")
RELEASE = table().newest
OUTSIDE = {"kv_connector": "Mine", "kv_connector_module_path": "mine", "kv_role": "kv_both"}


def pairs_of(rows):
    return {pair for row in rows for pair in itertools.combinations(row, 2)}


def picky(deployment):
    is_paged = deployment.options.get("layout") == "paged"
    if deployment.model == "mamba" and not is_paged:
        return "Mamba needs pages"
    if deployment.fault and deployment.fault[0] == "flush" and not is_paged:
        return "only pages are flushed"
    return "one rank" if max(deployment.tensor_parallel_size) > 1 else None


SPACE = Space(
    CHOICES | {"options.layout": ("flat", "paged")},
    {"put": ("fails", "raises"), "flush": ("raises",)},
    picky,
)
PICKY = replace(subjects.of_spec("nixl-pull", RELEASE), space=SPACE)


@pytest.mark.parametrize("seed", range(3))
def test_the_rows_have_each_pair_that_some_allowed_row_has(seed):
    sizes = [4, 2, 3, 2, 3, 2]

    def allows(row):
        return row[1] == 1 and (row[0] != 2 or row[3] == 1) and (row[2], row[4]) != (1, 2)

    def prefers(row):
        return row[5] == 0

    allowed = list(filter(allows, itertools.product(*map(range, sizes))))
    rows = cover.pairwise(sizes, allows, prefers, seed)
    assert rows[0] == (0, 1, 0, 0, 0, 0) and {*rows} <= {*allowed} and len(rows) < 22
    for wanted in (allows, prefers):
        assert pairs_of(map(enumerate, filter(wanted, rows))) == pairs_of(
            map(enumerate, filter(wanted, allowed))
        )


def test_a_whole_sample_loads_under_every_supported_pair():
    whole = sample.of(PICKY, TESTS)
    assert whole.cases[0].deployment == Deployment()
    assert not any(picky(case.deployment) for case in whole.cases)
    loading = [c.deployment for c in whole.cases if c.must_load and not c.deployment.fault]
    choices = [(name, value) for name, each in SPACE.choices.items() for value in each]
    supported = {
        (a, b)
        for a, b in itertools.combinations(choices, 2)
        for layout in ("flat", "paged")
        if a[0] != b[0] and not picky(SPACE.build(dict([("options.layout", layout), a, b])))
    }
    assert pairs_of(SPACE.values_of(each).items() for each in loading) == supported
    assert whole.pairs == len(supported)


def test_every_model_meets_each_fault_an_abort_a_failed_load_and_a_full_pool():
    cases = sample.of(PICKY, TESTS).cases
    for model in CHOICES["model"]:
        own = [case for case in cases if case.deployment.model == model]
        faults = {case.deployment.fault[::2] for case in own if case.deployment.fault}
        assert faults == {("put", "fails"), ("put", "raises"), ("flush", "raises")}
        assert {kind for case in own for kind in case.ordering.kinds} >= {"aborts", "fails"}
        assert any(c.deployment.small_pool and "outgrows" in c.ordering.kinds for c in own)


@pytest.mark.parametrize("name", ["nixl-pull", "nixl-push", "offloading", "multi"])
def test_the_common_connectors_get_all_pairs_and_the_defaults_first(name):
    whole = sample.of(subjects.of_spec(name, RELEASE), TESTS)
    rows = [whole.space.values_of(case.deployment).items() for case in whole.cases]
    assert len(pairs_of(rows)) == whole.pairs
    assert whole.cases[0].label == f"{name}-defaults"


def test_a_wider_sample_has_more_rows_and_all_pairs():
    subject = replace(PICKY, rows="few")
    small, wide = (sample.of(subject, TESTS, width) for width in (1, 2))
    seen = [pairs_of(SPACE.values_of(c.deployment).items() for c in s.cases) for s in (small, wide)]
    assert len(seen[0]) < small.pairs == len(seen[1])


def test_what_the_users_config_sets_stays():
    target = Target(OUTSIDE | {"kv_load_failure_policy": "recompute"})
    cases = sample.of(subjects.of_user(target, RELEASE), TESTS).cases
    assert {case.deployment.kv_load_failure_policy for case in cases} == {"recompute"}
    assert {case.deployment.model for case in cases} == {*CHOICES["model"]}


def test_another_process_chooses_the_same_without_hypothesis():
    script = """
import sys
from pathlib import Path
sys.modules["hypothesis"] = None
import gen.rig.plugin
from gen.run import expectations, releases
from gen.run.deployments import sample, subjects
tests = expectations.read_folder(Path("tests/generated"))
for case in sample.of(subjects.of_spec("multi", releases.table().newest), tests).cases:
    print(case.id)
assert "vllm" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    cases = sample.of(subjects.of_spec("multi", RELEASE), TESTS).cases
    assert cases and printed.splitlines() == [case.id for case in cases]


@settings(max_examples=50, database=None, deadline=None)
@given(strategies.deployments(SPACE))
def test_only_supported_deployments_are_drawn(deployment):
    assert not picky(deployment)


def test_a_drawn_deployment_shrinks_towards_the_defaults():
    few = {name: SPACE.choices[name] for name in ("model", "n", "options.layout")}
    drawn = strategies.deployments(replace(SPACE, choices=few))
    thorough = settings(database=None, derandomize=True, max_examples=500)
    found = find(drawn, lambda each: each.model == "mamba" and each.fault, settings=thorough)
    call, _, how = found.fault  # Shrinking can end at any of these, by the seed.
    assert found == Deployment("mamba", fault=(call, 1, how), options={"layout": "paged"})


LEAK = Violation("FreedWithoutTimeout", "prefill scheduler", None, "blocks stay out of the pool")


@pytest.mark.parametrize(
    ("violation", "windows", "outcome"),
    [
        (LEAK, ["AnswerDropped"], Outcome.REPRODUCED),
        (LEAK, [], Outcome.DISAGREES),
        (LEAK, ["AbortWhileLoading"], Outcome.DISAGREES),  # Its finding has been fixed.
        (replace(LEAK, component="decode scheduler"), ["AnswerDropped"], Outcome.DISAGREES),
        (replace(LEAK, property="BlocksFreed"), ["AnswerDropped"], Outcome.DISAGREES),
    ],
)
def test_a_finding_excuses_only_its_own_harm_in_its_window(violation, windows, outcome):
    case = sample.of(subjects.of_spec("nixl-pull", "0.36.0"), TESTS).cases[0]
    assert judging.judge(case, Record(violations=[violation], windows=windows)).outcome is outcome


def test_a_run_that_exercised_nothing_is_no_pass():
    cases = sample.of(PICKY, TESTS).cases
    plain, faulty = cases[0], next(case for case in cases if case.deployment.fault)
    assert judging.judge(plain, Record(loads=1)).outcome is Outcome.PASSES
    assert judging.judge(plain, Record()).detail == judging.NO_LOAD
    assert judging.judge(faulty, Record(has_struck=True)).outcome is Outcome.PASSES
    assert judging.judge(faulty, Record(loads=1)).detail == judging.NO_FAULT


def test_what_a_releases_own_packages_rule_out_is_not_asked_of_it():
    eagle = Deployment(speculative_method="eagle")
    for release, can_run in ("0.35.0", True), ("0.36.0", False):
        assert (subjects.of_spec("lmcache-mp", release).space.unsupported(eagle) is None) == can_run
        (config,) = (each for each in subjects.of_factory(release) if "lmcache-mp" in each.aliases)
        assert config.runs_in_matrix == can_run
