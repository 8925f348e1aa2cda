"""The command with the real pytest and plugin, on a catalogue, tests and a model written here."""

import json
import re
import sys
from pathlib import Path

import pytest

from gen.matrix import modelled
from gen.matrix.__main__ import main
from gen.run.errors import RunError
from gen.run.processes import CHECKOUT, Processes
from gen.run.releases import Connector, Release, Table, table
from model.lang.errors import UsageError
from model.run.catalogue import Finding
from tests.gen.faking import write_generated

FINDING = Finding(
    name="bug",
    spec="nixl-pull",
    status="fixed",
    summary="",
    breaks={"NoCrash": "worker"},
    releases={"0.11.0": ["NoCrash"]},
    not_applicable={"0.9.1": "it has no worker"},
)
TESTS = """
def crash(component="worker"):
    raise PropertyViolation([Violation("NoCrash", component, 1, "boom")], [])

@pytest.mark.finding("bug")
def test_bug(cluster, kv_release):
    if kv_release == "0.11.0":
        {buggy}
    else:
        {fixed}
"""
EXPECTED = {
    "finding": "bug",
    "shows_on": {"0.11.0": ["NoCrash"]},
    "not_applicable": {"0.9.1": "it has no worker"},
    "breaks": {"NoCrash": ("worker", 1)},
}
ADAPTER_TESTS = """
import pytest

@pytest.mark.connector("nixl-pull")
def test_adapter():
    {adapter}
"""
TOURS = """
from gen.rig.errors import NotExercised

pytestmark = [pytestmark, pytest.mark.tour]

@pytest.fixture
def mess():
    yield
    raise OSError("still open")

def take(cluster, view):
    cluster.view = lambda: view
    cluster.journal.steps.append("cluster.start()")
    for observe in cluster.journal.after_step:
        observe()

def test_agrees(cluster): take(cluster, {"a": 1})
def test_differs(cluster): take(cluster, {"a": 2})
def test_trips_the_rig(cluster): 1 / 0
def test_leaves_a_mess(cluster, mess): take(cluster, {"a": 1})
def test_skips(cluster): pytest.skip("for no reason")

def test_lacks_its_phase(cluster):
    try:
        raise NotExercised
    except NotExercised:
        pytest.skip("not exercised")
"""


def one_step(*releases):
    way = {"releases": dict.fromkeys(releases, 1), "steps": [["start", {"a": 1}, None]]}
    return {"length": 1, "ways": [way]}


@pytest.fixture
def matrix(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT))
    monkeypatch.setattr("gen.run.workspace.folder", lambda: tmp_path)
    monkeypatch.setattr("gen.matrix.runner.Environments.check_can_build", lambda *_: None)
    monkeypatch.setattr("gen.matrix.runner.Environments.python", lambda *_: Path(sys.executable))
    monkeypatch.setattr("gen.matrix.runner.bundled_findings", lambda: [FINDING])
    monkeypatch.setattr("gen.matrix.modelled.disagreements", lambda *_: [])

    def run(releases, *arguments, buggy="crash()", fixed="pass", adapter="pass"):
        (tmp_path / "pytest.ini").touch()
        source = TESTS.format(buggy=buggy, fixed=fixed)
        write_generated(tmp_path / "tests/generated/test_it.py", source, {"test_bug": EXPECTED})
        (tmp_path / "tests/releases").mkdir(exist_ok=True)
        (tmp_path / "tests/releases/test_own.py").write_text(ADAPTER_TESTS.format(adapter=adapter))
        status = main([*(f"--release={each}" for each in releases.split()), *arguments])
        return status, *capsys.readouterr()

    return run


def outcomes(output):
    document = json.loads(output)
    return [row["outcome"] for row in document["results"]], [
        f"{row['outcome']}: {row['message']}" for row in document["problems"]
    ]


def test_a_rule_is_to_pass_inside_its_range_and_need_not_run_outside(matrix, monkeypatch):
    rule = FINDING.model_copy(update={"status": "rule"})
    monkeypatch.setattr("gen.matrix.runner.bundled_findings", lambda: [rule])
    monkeypatch.setitem(EXPECTED, "shows_on", {})
    status, output, _ = matrix("0.11.0 0.12.0", "--json", buggy="pass")
    assert (status, outcomes(output)) == (0, (["passes", "not applicable"], []))
    assert matrix("0.11.0 0.12.0", buggy="pass", fixed="crash()")[0] == 1


def test_a_terminal_shows_progress(matrix, as_on_a_terminal):
    as_on_a_terminal()
    assert " jobs/s" in matrix("0.12.0")[2]


def test_it_prints_findings_against_releases(matrix, tmp_path):
    status, output, _ = matrix("0.12.0 0.11.0 0.9.1")
    assert status == 0
    assert output.splitlines()[:3] == [
        "nixl-pull  0.9.1  0.11.0      0.12.0",
        "bug        n/a    reproduced  passes",
        "  n/a: bug on 0.9.1: it has no worker",
    ]
    assert not list(tmp_path.rglob("*.log"))


@pytest.mark.parametrize(
    ("change", "status", "cells", "problem"),
    [
        ({"buggy": "pass"}, 1, ["disagrees", "passes"], "it passed"),
        ({"buggy": "crash('scheduler')"}, 1, ["disagrees", "passes"], "in the scheduler"),
        ({"fixed": "crash()"}, 1, ["reproduced", "disagrees"], "NoCrash is broken"),
        ({"fixed": "pytest.skip('why')"}, 3, ["reproduced", "error"], "test_bug: why"),
        ({"adapter": "assert 1 == 2"}, 1, ["reproduced", "passes"], "test_adapter: Assertion"),
        ({"buggy": "raise RigError('no server')"}, 3, ["error", "passes"], "test_bug: no server"),
        ({"fixed": "1 / 0"}, 3, ["reproduced", "error"], "ZeroDivisionError"),
        ({"fixed": "os.kill(os.getpid(), 9)"}, 3, ["reproduced", "error"], "signal 9"),
        ({"fixed": "os._exit(0)"}, 3, ["reproduced", "error"], "ended abnormally"),
        ({"fixed": "os._exit(1)"}, 3, ["reproduced", "error"], "ended abnormally"),
        ({"adapter": "("}, 3, ["error", "error"], "status 2"),
    ],
)
def test_what_goes_wrong_is_told_apart(matrix, change, status, cells, problem):
    actual, output, errors = matrix("0.11.0 0.12.0", "--json", **change)
    shown, problems = outcomes(output)
    assert (actual, shown) == (status, cells)
    assert problems and all(problem in each for each in problems)
    assert ("test session starts" in errors or "short test summary" in errors) == (status == 3)


def test_tours_are_counted_and_a_mismatch_is_a_disagreement(matrix, tmp_path):
    entries = dict.fromkeys(re.findall(r"test_\w+", TOURS), one_step("0.12.0"))
    entries |= dict.fromkeys(["test_agrees", "test_lacks_its_phase"], one_step("0.11.0", "0.12.0"))
    write_generated(tmp_path / "tests/generated/test_tours_x.py", TOURS, entries)
    status, output, _ = matrix("0.11.0 0.12.0", "--json")
    assert status == 1
    assert json.loads(output)["tours"] == [
        {"spec": "nixl-pull", "release": "0.11.0", "ran": 1, "agreed": 1},
        {"spec": "nixl-pull", "release": "0.12.0", "ran": 5, "agreed": 1},
    ]
    assert [
        each.partition(": tests/generated/test_tours_x.py::")[::2] for each in outcomes(output)[1]
    ] == [
        (
            "disagrees",
            "test_differs: the model and the code disagree at step 1, cluster.start(), on: a",
        ),
        ("error", "test_trips_the_rig: ZeroDivisionError: division by zero"),
        ("error", "test_leaves_a_mess: OSError: still open"),
        ("error", "test_skips: for no reason"),
    ]


def test_alike_releases_share_a_model_check_and_its_verdict(matrix, monkeypatch):
    checked = []

    def check(_, spec, release, log):
        checked.append(release)
        return [("bug", "it holds")] if release == "0.11.1" else []

    monkeypatch.setattr("gen.matrix.modelled.disagreements", check)
    monkeypatch.setattr("gen.matrix.sharing.alike", lambda *_: [["0.11.0"], ["0.11.1", "0.12.0"]])
    _, output, _ = matrix("0.11.0 0.11.1 0.12.0", "--json")
    assert sorted(checked) == ["0.11.0", "0.11.1"]
    assert outcomes(output)[0] == ["reproduced", "disagrees", "disagrees"]


def test_the_sample_leaves_out_only_some_recent_releases(matrix, monkeypatch):
    monkeypatch.setattr("gen.matrix.runner.Environments.python", lambda _, each, log: each.name)
    every, sample = (matrix("", "--build", *flag)[1].split() for flag in ([], ["--sample"]))
    assert (
        set(every) - set(sample)
        == {r.name for r in table().releases.values() if not r.in_sample}
        != set()
    )


def test_a_hung_pytest_is_an_error(matrix):
    status, output, _ = matrix("0.11.0", "--json", "--timeout=1", buggy="time.sleep(600)")
    assert (status, *outcomes(output)) == (3, ["error"], ["error: pytest did not end within 1 s"])


def test_a_failed_install_is_an_error_with_its_log(matrix, monkeypatch):
    def fail(_, recipe, log):
        log.write_text("no such wheel\n")
        raise RunError("installing failed", log)

    monkeypatch.setattr("gen.matrix.runner.Environments.python", fail)
    for mode in ("--json", "--build"):
        status, _, errors = matrix("0.11.0", mode)
        assert status == 3 and "no such wheel" in errors


def test_one_release_exits_as_pytest_did(matrix):
    status, output, _ = matrix("0.11.0", "--", "--runxfail")
    assert status == 1 and "NoCrash is broken in the worker" in output and "reproduced" in output
    assert matrix("0.11.0", "--", "--nonsense")[0] == 4
    assert matrix("0.11.0", "--", "-k", "nothing")[0] == 3


def test_what_only_pytests_verdict_says_is_reported(matrix):
    status, output, _ = matrix("0.11.0 0.12.0", "--", "--runxfail")
    assert status == 1 and "DISAGREES on 0.11.0: shown wrong: 1 test failed" in output
    status, output, _ = matrix("0.11.0 0.12.0", "--", "--kv-require=hold-expires")
    assert status == 3 and "ERROR on 0.12.0: not shown: " in output and "hold-expires" in output


def test_arguments_may_leave_findings_out_but_not_all_tests(matrix):
    status, output, _ = matrix("0.11.0", "--json", "--", "tests/releases")
    assert (status, *outcomes(output)) == (0, ["not run"], [])
    status, output, _ = matrix("0.9.1 0.11.0", "--json", "--", "-k", "test_bug")
    assert (status, outcomes(output)[1]) == (3, ["error: no test ran"])


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"name": "other"}, "it has no test"), ({"releases": {}}, 'catalogue says "passes"')],
)
def test_tests_that_lag_behind_the_catalogue_disagree(matrix, monkeypatch, change, problem):
    changed = FINDING.model_copy(update=change)
    monkeypatch.setattr("gen.matrix.runner.bundled_findings", lambda: [changed])
    status, output, _ = matrix("0.11.0")
    assert status == 1 and problem in output


def test_the_model_can_disagree_while_pytest_passes(matrix, monkeypatch):
    monkeypatch.setattr("gen.matrix.modelled.disagreements", lambda *_: [("bug", "it holds")])
    status, output, _ = matrix("0.11.0", "--json")
    assert (status, *outcomes(output)) == (1, ["disagrees"], ["disagrees: bug: it holds"])
    assert matrix("0.11.0", "--", "-k", "nothing")[0] == 1  # Though pytest shows nothing.


def test_the_models_answer_is_read_from_the_real_checker(tmp_path):
    spec = tmp_path / "flag.py"
    spec.write_text(
        "from model import Record, action, invariant, release\n"
        "release('1')\n"
        "class State(Record):\n    up: bool = False\n"
        "@action\ndef flip(s: State) -> None:\n    s.up = not s.up\n"
        "@invariant\ndef Down(s: State) -> bool:\n    return not s.up\n"
        "@invariant\ndef Either(s: State) -> bool:\n    return s.up or not s.up\n"
    )
    (tmp_path / "findings.toml").write_text(
        'format_version = 1\n[[finding]]\nname = "gone"\nspec = "flag"\nstatus = "open"\n'
        'summary = ""\nbreaks = { Either = "flag" }\n'
    )
    assert set(modelled.disagreements(Processes(300), str(spec), "1", tmp_path / "a")) == {
        (None, f"the model of {spec} breaks Down in a new way"),
        ("gone", "the model does not break Either"),
    }
    with pytest.raises(RunError, match="failed with status 2"):
        modelled.disagreements(Processes(300), str(spec), "2", tmp_path / "b")


def test_a_missing_system_package_is_named(monkeypatch, capsys):
    libraries = {"libc.so.6": "libc6", "libabsent.so.1": "libabsent1"}
    connector = Connector("c", "c", libraries=libraries, loopback_only=True)
    own = Table([], [], [], [], {}, {"r": Release("r", [connector], {})})
    monkeypatch.setattr("gen.matrix.__main__.table", lambda: own)
    monkeypatch.setenv("PATH", "")
    assert main(["--missing-packages"]) == 0
    assert capsys.readouterr().out == "libabsent1\nutil-linux\n"
    with pytest.raises(UsageError, match="apt-get install libabsent1 util-linux`"):
        main([])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--release", "0.1"], r"unknown release '0\.1'; choose from: 0\.9\.0\.1"),
        (["--build", "--", "-x"], "no arguments for pytest"),
        (["--release", "0.12.0"], "cannot write to"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, monkeypatch, arguments, message):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(UsageError, match=message):
        main(arguments)
