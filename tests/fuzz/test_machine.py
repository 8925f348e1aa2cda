"""The machine can fail, fails alike every time, and says why in a test that fails too."""

import pytest

from gen.fuzz.__main__ import main
from gen.fuzz.failures import find, write_test
from gen.fuzz.machine import Campaign
from gen.fuzz.nixl_pull import NixlPull
from gen.fuzz.shrink import replay, shrink
from gen.rig.errors import OutOfDate
from gen.run.releases import table
from model.lang import loader
from model.lang.errors import UsageError
from model.lang.narration import Call
from model.run.catalogue import read_findings

SPEC = loader.find(NixlPull.spec)
FINDINGS = read_findings(SPEC)


def test_its_assumptions_are_the_specs():
    spec = loader.load(SPEC, loader.load(SPEC).releases[table().newest])
    needed = {n for n, each in spec.parameters.items() if each.is_assumption and spec.values[n]}
    assert set(NixlPull.assumptions) == needed


def test_a_seed_fixes_the_runs(vllm_is_loaded):
    def last_run(seed):
        campaign = Campaign(NixlPull, vllm_is_loaded)
        campaign.run(seed, 2)
        return campaign.last.calls

    assert last_run(1) == last_run(1) != last_run(2)


def test_without_an_assumption_it_finds_that_finding(vllm_is_loaded, pytester):
    campaign = Campaign(NixlPull, vllm_is_loaded, frozenset({"NO_ABORT_AFTER_PIN"}))
    found = find(campaign, 0, 200)
    failure = shrink(campaign, found)
    (finding,) = (each for each in FINDINGS if each.name == "abort-after-pin")
    assert failure.kind in finding.breaks.items()
    assert failure.world.chosen[-1] == Call("router.abort", ("a",))
    assert len(failure.world.chosen) <= 4 < len(found.world.chosen)
    assuming = Campaign(NixlPull, vllm_is_loaded)
    assert replay(assuming, failure.world.settings, failure.world.chosen) is None

    result = pytester.runpytest_inprocess(write_test(pytester.path, "seed 0", failure))
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*{} is broken in the {} at rest*".format(*failure.kind)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--without", "ONE_RAEDER"], "ONE_READER"), (["--minutes", "nan"], "positive")],
)
def test_bad_input(arguments, message):
    with pytest.raises(UsageError, match=message):
        main(arguments)


def test_a_rig_that_cannot_start_shows_nothing(monkeypatch, capsys):
    def load(_):
        raise OutOfDate("a hook has moved")

    monkeypatch.setattr("gen.rig.loading.load", load)
    monkeypatch.setattr("logging.disable", lambda _: None)
    assert main([]) == 3 and "a hook has moved" in capsys.readouterr().err
