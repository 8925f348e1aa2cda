"""How a generated test is chosen and judged. The runs share this process and its imports."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from gen.render.subjects import Subject
from gen.render.tests import render_traces
from gen.rig.journal import PropertyViolation
from gen.run.releases import table
from model.lang import loader
from model.traces import itf
from tests.gen.faking import write_generated
from tests.rig.sabotage import RELEASES_LATE, rewrite

GENERATED = Path(__file__).parents[1] / "generated"
CONFTEST = (GENERATED / "conftest.py").read_text()
TRACES = loader.spec_folder() / "traces"


@pytest.fixture
def run(vllm_is_loaded, pytester):
    def run_edited(*arguments, old="", new="", edit=lambda entry: None):
        source = (GENERATED / "test_nixl_pull.py").read_text()
        assert old in source
        document = json.loads((GENERATED / "test_nixl_pull.expected.json").read_text())
        edit(document["tests"]["test_second_reader"])
        pytester.makeconftest(CONFTEST)
        pytester.makepyfile(test_copy=source.replace(old, new))
        (pytester.path / "test_copy.expected.json").write_text(json.dumps(document))
        return pytester.runpytest_inprocess("test_copy.py::test_second_reader", *arguments)

    return run_edited


def test_a_known_finding_is_an_xfail(run):
    run("--kv-connector", "nixl-pull").assert_outcomes(xfailed=1)


def test_runxfail_shows_it_raw(run):
    result = run("--runxfail")
    result.assert_outcomes(failed=1)
    step = re.search(r"RightKV is broken in the decode worker at step (\d+)", result.stdout.str())
    result.stdout.fnmatch_lines([f"*cluster.decode.begin_step()  # {step[1]}. decodes a2*"])


def move(entry, component=None, steps=0):
    before, step = entry["breaks"]["RightKV"]
    entry["breaks"]["RightKV"] = [component or before, step + steps]


CHANGES = {
    "component": {"edit": lambda entry: move(entry, "prefill worker")},
    "step": {"edit": lambda entry: move(entry, steps=1)},
    "one more property": {"edit": lambda e: e["shows_on"][table().newest].remove("NoUseAfterFree")},
    "another release": {"edit": lambda entry: entry["shows_on"].pop(table().newest)},
    "window missed": {"old": 'window("SecondReader")', "new": 'window("AnswerDropped")'},
}


@pytest.mark.parametrize("change", CHANGES)
def test_anything_but_the_prediction_fails(run, change):
    run(**CHANGES[change]).assert_outcomes(failed=1)


FIXED = {
    "old": "def test_second_reader(cluster):",
    "new": """def test_second_reader(cluster):
    from gen.rig.adapters.nixl_pull.fixes import connector_with
    cluster.connector_class = connector_with("PARAMS_SERVE_ONCE")""",
}


@pytest.mark.parametrize(("options", "status"), [([], 3), (["--runxfail"], 0)])
def test_a_finding_that_no_neighbour_shows_looks_fixed(run, options, status):
    result = run("--kv-neighbours=8", *options, **FIXED)
    assert result.ret == status
    result.stdout.fnmatch_lines(["kvspec: second-reader looks fixed: * 8 neighbouring schedules*"])


def test_a_finding_that_has_only_moved_is_still_there_in_a_test_to_paste(
    run, pytester, monkeypatch
):
    rewrite(monkeypatch, *RELEASES_LATE)
    result = run("--runxfail")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["kvspec: second-reader is still there: its test passes, but *is broken*"]
    )
    pasted = re.search(r"@pytest.*?settle\(\)", result.stdout.str(), re.DOTALL)[0]
    result = pytester.runpytest_inprocess(pytester.makepyfile(f"import pytest\n{pasted}"))
    result.stdout.fnmatch_lines(["E* is broken in the decode worker*"])


@pytest.mark.parametrize(("half", "outcome"), [("decode", "xfailed"), ("prefill", "failed")])
def test_a_further_property_counts_only_in_its_own_component(run, half, outcome):
    def edit(entry):
        del entry["breaks"]["NoUseAfterFree"]
        entry["may_break"] = {"NoUseAfterFree": f"{half} worker"}

    run(edit=edit).assert_outcomes(**{outcome: 1})


def test_a_misspelt_release_in_a_mark_is_a_usage_error(pytester, installed):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(CHOICES.replace("0.12.0", "0.l2.0"))
    assert pytester.runpytest_inprocess().ret == pytest.ExitCode.USAGE_ERROR


@pytest.fixture
def installed(monkeypatch):
    versions = {"vllm": "0.35.0"}
    monkeypatch.setattr("gen.run.releases.installed", versions.get)
    return versions


FINDING = """
def test_bug(cluster):
    if broken := BROKEN:
        raise PropertyViolation([Violation(each, "worker", 3, "") for each in broken], [])
"""
EXPECTED = {
    "finding": "bug",
    "shows_on": {"0.11.0": ["NoCrash", "RightKV"], "0.12.0": ["RightKV", "CleanAtRest"]},
    "not_applicable": {"0.9.1": "it has no worker"},
    "breaks": {"NoCrash": ("worker", 3), "RightKV": ("worker", 3)},
    "may_break": {"CleanAtRest": "worker"},
}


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
    source = FINDING.replace("BROKEN", repr(broken))
    write_generated(pytester.path / "test_it.py", source, {"test_bug": EXPECTED})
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


def test_an_unknown_version_is_judged_as_the_nearest_earlier_and_says_so(choose, installed):
    installed.update(vllm="0.12.1", lmcache="0.5.7.post2")
    result = choose()
    assert passed(result) == {"nixl", "nixl_12", "own_class"}
    result.stdout.fnmatch_lines(
        [
            "*vLLM 0.12.1 is not a known release: judged as 0.12.0*",
            "* with lmcache 0.5.7.post2 is not a known release: judged as lmcache-0.5.7.post1*",
        ]
    )


@pytest.mark.parametrize("version", ["0.1.dev123+gabc", "0.0.0", "dev"])
def test_a_version_that_says_nothing_of_its_age_is_judged_as_the_newest(choose, installed, version):
    installed["vllm"] = version
    choose().stdout.fnmatch_lines([f"*not a known release: judged as {table().newest};*"])


@pytest.mark.parametrize(("version", "is_said"), [("0.13.0", True), ("0.11.0", False)])
def test_tests_that_a_newer_release_leaves_out_are_named(choose, installed, version, is_said):
    installed["vllm"] = version
    assert ("as they list only earlier releases" in choose().stdout.str()) == is_said


def test_a_version_before_all_runs_only_what_is_asked_for(choose, installed):
    installed["vllm"] = "0.8.5"
    result, note = choose(), "*vLLM 0.8.5 is older than any release that nixl-pull is known on: "
    assert result.ret == 3
    result.stdout.fnmatch_lines([f"{note}its tests are left out"])
    result = choose("--kv-connector=nixl-pull")
    assert passed(result) == {"nixl"}
    result.stdout.fnmatch_lines([f"{note}judged as 0.9.0.1*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kv-release=nonsense"], "'nonsense'; choose from: *0.35.0*"),
        (["--kv-connector=nonsense"], "'nonsense'; choose from: *nixl-pull"),
        (["--kv-connector=lmcache-mp", "--kv-release=0.12.0"], "unknown lmcache-mp release"),
    ],
)
def test_an_unknown_name_is_a_usage_error(choose, arguments, message):
    result = choose(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{message}*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--kv-connector=lmcache-mp"], "needs lmcache, which is not installed; no test ran"),
        (["--kv-release=0.35.0", "--kv-strict"], "needs lmcache, which is not*; 1 test passed"),
        (["--kv-release=ascend-0.13.0"], "needs vllm-ascend, which is not installed"),
        (["-k", "misspelt"], "no test ran"),
    ],
)
def test_what_is_asked_for_and_cannot_run_is_not_shown(choose, arguments, message):
    result = choose(*arguments)
    assert result.ret == 3
    result.stdout.fnmatch_lines([f"kvspec: not shown: *{message}*"])


def test_the_verdict_comes_before_what_was_left_out(choose):
    result = choose()
    assert result.ret == 0
    result.stdout.fnmatch_lines(["kvspec: shown right: 1 test passed", "kvspec: lmcache-mp needs*"])
    assert choose("--collect-only").ret == 0


ENDINGS = """
import pytest
from gen.rig.errors import OutOfDate, WindowMissed

@pytest.fixture
def vllm_is_loaded(): pass

def test_passes(vllm_is_loaded): pass
def test_skips(vllm_is_loaded): pytest.skip()
def test_breaks(vllm_is_loaded): assert False
def test_moved(vllm_is_loaded): raise OutOfDate("a call has gone")
def test_missed(vllm_is_loaded): raise WindowMissed("W")
def test_unrelated(no_such_fixture): pass
"""


@pytest.mark.parametrize(
    ("chosen", "status"),
    [
        ("passes or skips", 0),
        ("skips", 3),
        ("passes or moved or missed", 3),
        ("moved or breaks", 1),
        ("moved or unrelated", 1),
    ],
)
def test_only_a_failure_that_is_not_the_rigs_shows_the_code_wrong(pytester, chosen, status):
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile(test_it=ENDINGS)
    assert pytester.runpytest_inprocess("-k", chosen).ret == status


def test_an_internal_error_does_not_read_as_not_shown(pytester):
    pytester.makeconftest(f"{CONFTEST}def pytest_runtestloop(): raise KeyError")
    assert pytester.runpytest_inprocess().ret == 70


@pytest.mark.parametrize(
    ("version", "change", "status"),
    [
        (table().newest, "step", 1),
        ("9.9.9", "step", 3),
        ("9.9.9", "another release", 1),
        (table().newest, "window missed", 3),
    ],
)
def test_an_unknown_version_is_wrong_only_if_it_breaks_something_new(
    run, installed, version, change, status
):
    installed["vllm"] = version
    assert run(**CHANGES[change]).ret == status


@pytest.mark.parametrize("arguments", [[], ["--kv-release=0.35.0"]])
def test_without_vllm_nothing_is_shown(choose, installed, arguments):
    installed.clear()
    result = choose(*arguments)
    assert result.ret == 3
    result.stdout.fnmatch_lines(["kvspec: not shown: vLLM is not installed*"])


def test_a_hand_written_test_without_a_marker_has_a_release(pytester, installed):
    installed["vllm"] = "0.34.1"
    pytester.makeconftest(CONFTEST)
    pytester.makepyfile("def test(kv_release): assert kv_release == '0.34.0'")
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


OLDER = """# Generated by `python -m gen` from the checker's traces. Do not edit.
import pytest

pytestmark = pytest.mark.connector("nixl-pull", releases=["0.12.0"])

@pytest.mark.finding("bug", releases={"0.12.0": ["NoCrash"]}, not_applicable={}, breaks={})
def test_bug(cluster): pass
"""


@pytest.mark.parametrize(
    ("source", "beside"),
    [
        pytest.param(OLDER, None, id="expectations in its markers"),
        pytest.param(OLDER.partition("\n")[2], None, id="a copy of such a test"),
        pytest.param(OLDER, '{"format_version": 99}', id="another format"),
        pytest.param(OLDER, '{"format_version": 1, "te', id="cut short"),
        pytest.param(OLDER, "[]", id="other JSON"),
    ],
)
def test_a_generated_test_without_expectations_gets_one_message(
    pytester, installed, source, beside
):
    pytester.makeconftest(CONFTEST)
    (pytester.path / "test_it.py").write_text(source)
    if beside:
        (pytester.path / "test_it.expected.json").write_text(beside)
    result = pytester.runpytest_inprocess()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    (line,) = filter(None, result.errlines)
    assert "test_it.py is out of date" in line and "regenerate it with `python -m gen`" in line


@pytest.mark.parametrize("shape", ["    with ", "    for ", "assert_window", "wait("])
def test_a_steps_comment_has_its_number_in_the_journal(vllm_is_loaded, shape):
    """Loops are rare, so a trace's last steps are made one."""
    traces = (t for t in map(itf.read, itf.saved_in(TRACES).values()) if t.spec == "nixl-pull")
    for trace in (each for each in traces if each.release == table().newest and not each.variant):
        if shape == "    for ":
            trace = trace.model_copy(update={"loop": len(trace.steps) - 3})
        source = render_traces("it", Subject(loader.find(trace.spec), trace.spec), [trace])["it.py"]
        if shape in source:
            break
    assert shape in source
    exec(compile(source, "it.py", "exec"), namespace := {})
    (test,) = (value for name, value in namespace.items() if name.startswith("test_"))
    with vllm_is_loaded() as cluster, contextlib.suppress(PropertyViolation):
        test(cluster)
    assert numbered_in(source) == [step.partition("(")[0] for step in cluster.journal.steps]


def numbered_in(source):
    """The steps that the comments name, in the order of their numbers."""
    steps, passes = {}, []
    for line in re.sub(r"(?<=[(,])\n +", "", source).splitlines():  # A call on one line.
        if found := re.search(r"cluster\.([\w.]+)\(.*  # ([\d, ]+)", line):
            name = found[1] if "." in found[1] else f"cluster.{found[1]}"
            if name.endswith(".forward_pass"):
                passes.append(name.replace("forward_pass", "end_step"))
            name = name.replace("forward_pass", "begin_step")
            steps |= {int(number): name for number in found[2].split(",")}
        elif found := re.search(r"# ([\d, ]+)\. the step ends", line):
            steps |= dict.fromkeys(map(int, found[1].split(",")), passes.pop())
    return [steps[number] for number in range(1, len(steps) + 1)]
