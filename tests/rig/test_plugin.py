"""How a generated test's outcome is judged. The runs share this process, and its import of vLLM."""

import importlib.metadata
from pathlib import Path

import pytest

GENERATED = Path(__file__).parents[1] / "generated"


@pytest.fixture
def run(pytester, vllm_is_loaded):
    def run_edited(*arguments, old="", new=""):
        source = (GENERATED / "test_nixl_pull.py").read_text()
        assert old in source
        pytester.makeconftest((GENERATED / "conftest.py").read_text())
        pytester.makepyfile(test_copy=source.replace(old, new))
        return pytester.runpytest_inprocess(
            "-k", "second_reader", "-p", "no:cacheprovider", *arguments
        )

    return run_edited


def test_a_known_finding_is_an_xfail(run):
    run("--kv-connector", "nixl-pull").assert_outcomes(xfailed=1)


def test_runxfail_shows_it_raw(run):
    result = run("--runxfail")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*RightKV is broken in the decode worker at step*"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param('"RightKV": ("decode worker"', '"RightKV": ("prefill worker"', id="component"),
        pytest.param('("decode worker", ', '("decode worker", 1 + ', id="step"),
        pytest.param('["RightKV", "NoUseAfterFree"]', '["RightKV"]', id="one more property"),
        pytest.param('"0.35.0": [', '"0.34.0": [', id="another release"),
        pytest.param("    cluster.settle()", "    cluster.journal.violations.clear()", id="passes"),
        pytest.param('window("SecondReader")', 'window("AnswerDropped")', id="window missed"),
    ],
)
def test_anything_but_the_prediction_fails(run, old, new):
    run(old=old, new=new).assert_outcomes(failed=1)


def test_an_unknown_version_is_judged_as_the_newest_and_says_so(run, monkeypatch):
    monkeypatch.setattr("gen.rig.plugin.environment.installed_release", lambda: "0.99.0")
    monkeypatch.setattr("gen.rig.plugin.environment.prepare", lambda: None)
    result = run()
    result.assert_outcomes(xfailed=1)
    result.stdout.fnmatch_lines(["*vLLM 0.99.0 is not a known release: judged as 0.35.0*"])


@pytest.mark.parametrize(
    ("option", "choices"), [("--kv-release", "0.35.0"), ("--kv-connector", "nixl-pull")]
)
def test_an_unknown_choice_is_a_usage_error(run, option, choices):
    result = run(option, "nonsense")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*'nonsense'; choose from: *{choices}*"])


def test_a_missing_vllm_is_an_error_and_no_skip(run, monkeypatch):
    version = importlib.metadata.version
    monkeypatch.setattr(
        "importlib.metadata.version", lambda n: version(n.replace("vllm", "absent"))
    )
    result = run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*vLLM is not installed*"])
