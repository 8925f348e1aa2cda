"""How a generated test is chosen and judged. The runs share this process and its imports."""

import contextlib
import functools
import re
import sys
import types
from pathlib import Path

import pytest

from gen.rig import plugin
from gen.rig.journal import Journal

GENERATED = Path(__file__).parents[1] / "generated"
CONFTEST = (GENERATED / "conftest.py").read_text()


@pytest.fixture
def run(vllm_is_loaded, pytester):  # In this order: pytester forgets the imports that follow it.
    def run_edited(*arguments, old="", new=""):
        source = (GENERATED / "test_nixl_pull.py").read_text()
        assert old in source
        pytester.makeconftest(CONFTEST)
        pytester.makepyfile(test_copy=source.replace(old, new))
        return pytester.runpytest_inprocess("-k", "second_reader", *arguments)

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
        pytest.param('KV": ("decode worker", ', 'KV": ("decode worker", 1 + ', id="step"),
        pytest.param('["RightKV", "NoUseAfterFree"]', '["RightKV"]', id="one more property"),
        pytest.param('"0.35.0": [', '"0.34.0": [', id="another release"),
        pytest.param("    cluster.settle()", "    cluster.journal.violations.clear()", id="passes"),
        pytest.param('window("SecondReader")', 'window("AnswerDropped")', id="window missed"),
    ],
)
def test_anything_but_the_prediction_fails(run, old, new):
    run(old=old, new=new).assert_outcomes(failed=1)


@pytest.mark.parametrize(("half", "outcome"), [("decode", "xfailed"), ("prefill", "failed")])
def test_a_further_property_counts_only_in_its_own_component(run, half, outcome):
    source = (GENERATED / "test_nixl_pull.py").read_text()
    mark = re.search(r'(?s)"second-reader",.*?(        "NoUseAfterFree": \(.*?)\ndef ', source)
    moved = f'    }},\n    may_break={{"NoUseAfterFree": "{half} worker"}},\n)'
    run(old=mark[1], new=moved).assert_outcomes(**{outcome: 1})


def test_a_misspelt_release_in_a_mark_is_a_usage_error(run):
    result = run(old='"0.9.0.1",', new='"0.9.0.l",')
    assert result.ret == pytest.ExitCode.USAGE_ERROR


@pytest.fixture
def installed(monkeypatch):
    versions = {"vllm": "0.35.0"}
    monkeypatch.setattr("gen.run.releases.installed", versions.get)
    return versions


FINDING = """
import pytest
from gen.rig.journal import PropertyViolation, Violation

@pytest.mark.connector("nixl-pull")
@pytest.mark.finding(
    "bug",
    releases={"0.11.0": ["NoCrash", "RightKV"], "0.12.0": ["RightKV", "CleanAtRest"]},
    not_applicable={"0.9.1": "it has no worker"},
    breaks={"NoCrash": ("worker", 3), "RightKV": ("worker", 3)},
    may_break={"CleanAtRest": "worker"},
)
def test_bug():
    if broken := BROKEN:
        raise PropertyViolation([Violation(each, "worker", 3, "") for each in broken], [])
"""


@pytest.mark.parametrize(
    ("release", "broken", "outcome"),
    [
        ("0.11.0", ["NoCrash", "RightKV"], "xfailed"),
        ("0.11.0", ["RightKV"], "failed"),
        ("0.12.0", ["RightKV"], "xfailed"),
        ("0.12.0", ["RightKV", "CleanAtRest"], "xfailed"),
        ("0.12.0", ["CleanAtRest"], "failed"),
        ("0.12.0", ["NoCrash", "RightKV"], "failed"),
        ("0.12.0", [], "failed"),
        ("0.13.0", [], "passed"),
        ("0.13.0", ["RightKV"], "failed"),
        ("0.9.1", ["RightKV"], "skipped"),
    ],
)
def test_each_release_has_its_own_prediction(pytester, installed, release, broken, outcome):
    installed["vllm"] = release
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(FINDING.replace("BROKEN", repr(broken)))
    result = pytester.runpytest_inprocess("-rs")
    result.assert_outcomes(**{outcome: 1})
    assert ("on 0.9.1: it has no worker" in result.stdout.str()) == (outcome == "skipped")


CHOICES = """
import pytest

@pytest.mark.connector("nixl-pull")
def test_nixl(): pass

@pytest.mark.connector("nixl-pull", releases=["0.12.0"])
def test_nixl_12(): pass

@pytest.mark.connector("lmcache-mp", releases=["0.35.0"])
def test_built_in(): pass

@pytest.mark.connector("lmcache-mp", releases=["lmcache-0.5.7.post1"])
def test_own_class(): pass

@pytest.mark.connector("ascend-mooncake", releases=["ascend-0.13.0rc1"])
def test_rc1(): pass
"""


@pytest.fixture
def choose(pytester, installed):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(CHOICES)
    return lambda *arguments: pytester.runpytest_inprocess(*arguments)


def passed(result):
    return {each.head_line.removeprefix("test_") for each in result.reprec.listoutcomes()[0]}


@pytest.mark.parametrize(
    ("versions", "arguments", "expected"),
    [
        ({}, [], {"nixl"}),
        ({"vllm": "0.12.0"}, [], {"nixl", "nixl_12"}),
        ({}, ["--kv-release=0.12.0", "--kv-strict"], {"nixl", "nixl_12"}),
        ({"lmcache": "0.4.6"}, [], {"nixl", "built_in"}),
        ({"lmcache": "0.4.6"}, ["--kv-connector=lmcache-mp"], {"built_in"}),
        ({"lmcache": "0.4.6"}, ["--kv-release=lmcache-0.5.7.post1"], {"own_class"}),
        ({"vllm": "0.13.0", "vllm-ascend": "0.13.0rc1"}, [], {"nixl", "rc1"}),
        ({"vllm": "0.13.0", "vllm-ascend": "0.13.0"}, [], {"nixl"}),
    ],
)
def test_what_is_installed_chooses_the_tests(choose, installed, versions, arguments, expected):
    installed.update(versions)
    result = choose(*arguments)
    assert passed(result) == expected
    result.stdout.no_fnmatch_line("*not a known release*")


def test_an_absent_connector_is_left_to_the_matrix_and_says_so(choose):
    choose().stdout.fnmatch_lines(
        [f"kvspec: {name} needs * left to `python -m gen.matrix`" for name in ("asc*", "lmcache*")]
    )


def test_an_unknown_version_is_judged_as_the_newest_and_says_so(choose, installed):
    installed.update(vllm="0.99.0", lmcache="9.0")
    result = choose()
    assert passed(result) == {"nixl", "own_class"}
    result.stdout.fnmatch_lines(
        [
            "*vLLM 0.99.0 is not a known release: judged as 0.35.0*",
            "*vLLM 0.99.0 with lmcache 9.0 is not a known release: judged as lmcache-0.5.7.post1*",
        ]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kv-release=nonsense"], "'nonsense'; choose from: *0.35.0"),
        (["--kv-connector=nonsense"], "'nonsense'; choose from: *nixl-pull"),
        (["--kv-connector=lmcache-mp", "--kv-release=0.12.0"], "unknown lmcache-mp release"),
        (["--kv-connector=lmcache-mp"], "needs lmcache, which is not installed"),
        (["--kv-release=0.35.0", "--kv-strict"], "needs lmcache, which is not installed"),
        (["--kv-release=ascend-0.13.0"], "needs vllm-ascend, which is not installed"),
    ],
)
def test_what_cannot_be_had_is_a_usage_error(choose, arguments, message):
    result = choose(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{message}*"])


@pytest.mark.parametrize("arguments", [[], ["--kv-release=0.35.0"]])
def test_a_missing_vllm_is_an_error_and_no_skip(choose, installed, arguments):
    installed.clear()
    result = choose(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*vLLM is not installed*"])


def test_two_folders_share_one_warm_up_of_their_connector(pytester, installed, monkeypatch):
    started = []

    class Cluster(contextlib.ExitStack):
        journal = Journal()

        def start(self):
            started.append(self)

    installed["lmcache"] = "0.4.6"
    adapter = types.SimpleNamespace(CLUSTER=Cluster)
    monkeypatch.setitem(sys.modules, "gen.rig.adapters.lmcache_mp", adapter)
    monkeypatch.setattr("gen.rig.environment.prepare", lambda: None)
    monkeypatch.setattr(plugin, "_load", functools.cache(plugin._load.__wrapped__))
    test = "import pytest\n@pytest.mark.connector('lmcache-mp')\ndef test(cluster): cluster.start()"
    for folder in ("a", "b"):
        pytester.makepyfile(**{f"{folder}/conftest": CONFTEST, f"{folder}/test_{folder}": test})
    pytester.runpytest_inprocess("--import-mode=importlib", "a", "b").assert_outcomes(passed=2)
    assert len(set(started)) == 3
