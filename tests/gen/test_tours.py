"""From a toy spec to its tours, and those in lockstep with a toy engine."""

import ast
import json
import re
import subprocess
import sys

import pytest

from gen.render.subjects import Subject
from gen.render.tests import conftest
from gen.render.tours import render_tours
from model import check
from model.lang import loader
from model.lang.errors import UsageError

SPEC = """
from enum import Enum
from typing import Annotated
from model import *

TTL = param("TTL", 2, (2, 3))
SPARE = param("SPARE", 0, (0, 1))
PATIENT = assumption("PATIENT", "")
Phase = Enum("Phase", "unsent waiting running held gone")

class State(Record):
    phase: Phase
    age: Annotated[int, Range(0, 3)]

@initial
def start(s):
    drive("start")
    drive("warm_up")

@action
def submit(s):
    require(s.phase is Phase.unsent)
    drive("submit")
    signal("submitted")
    s.phase = Phase.waiting

@action(fairness=WEAK)
def begin(s):
    require(s.phase is Phase.waiting)
    drive("engine.begin_step")
    signal("runs")
    s.phase = Phase.running

@action(fairness=WEAK)
def end(s):
    require(s.phase is Phase.running)
    drive("engine.end_step")
    signal("answers")
    s.phase = Phase.held

@action
def abort(s):
    require(s.phase in (Phase.running, Phase.held) and not s.age)
    require(not PATIENT or s.phase is Phase.held)
    cover("abort", s.phase)
    drive("abort")
    if s.phase is Phase.held:
        s.phase = Phase.gone
    else:
        s.age = 1

@action(fairness=WEAK)
def tick(s):
    require(s.phase is Phase.held)
    drive("wait", lease_sixths=1)
    elapse(5)
    s.age += 1
    if s.age == TTL:
        cover("expiry", s.phase)
        signal("expires")
        s.phase = Phase.gone

@terminal
def Over(s):
    return True

@view
def outside(s):
    return {"a": s.phase.name * (s.phase not in (Phase.unsent, Phase.gone)), "spare": SPARE}

release("0.11.0", PATIENT=False)
release("0.12.0", PATIENT=True)
release("0.13.0", PATIENT=False, SPARE=1)
release("0.35.0", PATIENT=False)
scenario("only", "one request")
touring(not_on=["0.11.0"])
"""
FINDINGS = """
format_version = 1
[[finding]]
name = "always-leaks"
spec = "nixl-pull"
status = "open"
summary = ""
breaks = { NoDeadlock = "engine" }
message = "known"
releases = { "0.13.0" = ["NoDeadlock"] }
"""
CODE = """
import contextlib
import pytest
from gen.rig.journal import Journal, step

class Toy:
    name = "toy"

    def __init__(self, spare):
        self.journal, self.engine, self.spare, self.phase, self.age = Journal(), self, spare, "", 0

    def view(self):
        return {"a": self.phase, "spare": self.spare}

    def become(self, phase, signal):
        self.phase = phase
        self.journal.signal(signal)

    def monitor(self):
        pass  # watch

    @step
    def start(self):
        self.journal.after_step.append(self.monitor)

    @step
    def warm_up(self):
        self.journal.signal("not compared")

    @step
    def submit(self):
        self.become("waiting", "submitted")

    @step
    def begin_step(self):
        self.become("running", "runs")

    @step
    def end_step(self):
        self.become("held", "answers")

    @contextlib.contextmanager
    def forward_pass(self):
        self.begin_step()
        yield
        self.end_step()

    @step
    def abort(self):
        if self.phase == "held":
            self.phase = ""
        else:
            self.age = 1

    @step
    def wait(self, lease_sixths):
        self.age += lease_sixths
        if self.age >= 2:
            self.become("", "expires")

    @step
    def settle(self):
        print("settled after", self.journal.steps[-2])
        pass  # at rest
        self.journal.raise_violations()

    @step
    def step(self):
        self.begin_step()
        self.end_step()

@pytest.fixture
def cluster(kv_release):
    return Toy(int(kv_release == "0.13.0"))
"""
FILE = "test_tours_nixl_pull_only"
KEEPS = ('self.phase = ""', "pass")


@pytest.fixture
def toy(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("gen.rig.steps.check", lambda *_: None)  # The toy is its own rig.
    path = tmp_path / "nixl-pull.py"
    path.write_text(SPEC)
    assert check.main([str(path), "--tours", str(tmp_path / "tours")]) == 0
    capsys.readouterr()
    (tmp_path / "findings.toml").write_text(FINDINGS)
    return loader.find(str(path))


def render(toy):
    return render_tours(toy.folder / "tours", [Subject(toy, "nixl-pull")])


@pytest.fixture
def run(toy, pytester, monkeypatch):
    monkeypatch.setattr("gen.run.releases.installed", {"vllm": "0.35.0"}.get)

    def run_tours(release="0.35.0", code=(), model=("", ""), test=("", "")):
        assert model[0] in SPEC and all(old in CODE for old, _ in code)
        toy.target.write_text(SPEC.replace(*model))
        for name, text in render(toy).items():
            (pytester.path / name).write_text(text.replace(*test) if ".py" in name else text)
        source = CODE
        for edit in code:
            source = source.replace(*edit)
        pytester.makeconftest(conftest() + source)
        return pytester.runpytest_inprocess(f"--kv-release={release}", "-s", "-v", "-rx")

    return run_tours


@pytest.mark.parametrize("release", ["0.13.0", "0.35.0"])
def test_right_code_agrees_with_its_own_release_through_merged_statements(run, toy, release):
    result = run(release)
    result.assert_outcomes(passed=3)
    result.stdout.no_fnmatch_line("kvspec: of *")
    source = render(toy)[f"{FILE}.py"]
    assert all(each in source for each in (".step()", ".forward_pass():", "lease_sixths=2"))
    assert re.search(r"lease_sixths=2\)  # \d+\. 10 s go by\n", source)


def test_wrong_code_is_a_disagreement_with_a_diff(run):
    result = run(code=[KEEPS])
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.re_match_lines(
        [
            r"E .*Disagreement: the model and the code disagree at step 5, toy.abort\(\), on: a$",
            r"E +model +code$",
            r'E +a +- +"held"$',
            r"E +Steps so far:",
            *(rf"E +{n}\. toy\." for n in range(1, 6)),
        ],
        consecutive=True,
    )


@pytest.mark.parametrize(
    ("model", "row"),
    [
        (('signal("runs")', "pass"), r"runs +- +happens"),
        (('signal("runs")', 'signal("runs"); signal("frees")'), r"frees +happens +-"),
        (('"SPARE", 0', '"SPARE", 1'), r"spare +1 +-"),
    ],
)
def test_a_wrong_model_is_one_too(run, model, row):
    result = run(model=model)
    result.assert_outcomes(failed=3)
    result.stdout.re_match_lines([rf"E +{row}$"])


@pytest.mark.parametrize("when", ["step", "abort"])
def test_a_broken_property_by_then_comes_first(run, when):
    watch = f"'{when}(' in self.journal.steps[-1] and self.journal.report('RightKV', 'toy', '')"
    result = run(code=[KEEPS, ("pass  # watch", watch)])
    result.stdout.fnmatch_lines(["*_ test_abort_held _*", "E*PropertyViolation: RightKV*"])
    result.stdout.no_fnmatch_line("*Disagreement*")


def test_a_tour_ends_where_its_release_cannot_follow_and_the_run_says_so(run):
    result = run("0.12.0", code=[("self.age = 1", "raise SystemError")])
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(["*test_abort_running settled after toy.begin_step()"])
    result.stdout.fnmatch_lines(["kvspec: of 3 tours, 1 end early and 0 are left out on 0.12.0*"])


@pytest.mark.parametrize(("release", "passed"), [("0.12.0", 2), ("0.35.0", 3)])
def test_a_release_takes_an_action_that_must_finish_only_if_it_can(run, release, passed):
    result = run(release, model=("touring(", "touring(must_finish=['begin'], "))
    # On 0.12.0, what is left of abort_running is the beginning of another tour.
    result.assert_outcomes(passed=passed, deselected=3 - passed)


def test_a_tour_ends_before_its_release_would_break_a_property(run):
    broken = "@invariant\ndef Early(s):\n    return not (SPARE and s.phase is Phase.held)\n@view"
    result = run("0.13.0", model=("@view", broken))
    result.assert_outcomes(passed=1, deselected=2)
    result.stdout.fnmatch_lines(["kvspec: of 3 tours, 1 end early and 2 are left out on 0.13.0*"])


def test_no_tour_runs_where_the_spec_rules_them_out(run):
    run("0.11.0").assert_outcomes(deselected=3)


@pytest.mark.parametrize(
    ("release", "component", "code", "outcomes"),
    [
        ("0.13.0", "engine", [], {"xfailed": 3}),
        ("0.13.0", "engine", [KEEPS], {"xfailed": 2, "failed": 1}),
        ("0.13.0", "server", [], {"failed": 3}),
        ("0.35.0", "engine", [], {"failed": 3}),
    ],
)
def test_only_an_unavoidable_finding_is_an_xfail(run, release, component, code, outcomes):
    leak = ("pass  # at rest", f"self.journal.report('NoDeadlock', '{component}', 'known')")
    run(release, code=[leak, *code]).assert_outcomes(**outcomes)


@pytest.mark.parametrize("second", ["'engine', 'other table'", "'server', 'known table'"])
def test_an_unavoidable_finding_hides_no_other_leak(run, second):
    report = "self.journal.report('NoDeadlock', {})".format
    leaks = ("pass  # at rest", "; ".join(map(report, ["'engine', 'known table'", second])))
    result = run("0.13.0", code=[leaks])
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines([f"*broken in the {second[1:7]}*"])


@pytest.mark.parametrize("test", [("cluster.submit()", "pass"), ("cluster.start()", "return")])
def test_a_test_that_leaves_its_tour_fails(run, test):
    result = run(test=test)
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*RigError*run `python -m gen`*"])


def test_a_test_without_expectations_is_a_usage_error(run):
    assert run(test=("test_abort_held", "test_other")).ret == pytest.ExitCode.USAGE_ERROR


def test_releases_share_what_they_both_expect(toy):
    tour = json.loads(render(toy)[f"{FILE}.expected.json"])["tests"]["test_abort_running"]
    assert [way["releases"] for way in tour["ways"]] == [{"0.13.0": 7}, {"0.35.0": 7, "0.12.0": 4}]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"abort"', '"abandon"', "is stale, as abort_.* cannot take abandon"),
        ('"only"', '"gone"', "is stale"),
        ('"format_version": 1', '"format_version": 2', "tour format 2"),
        ('"tours": [', '"tours": [,', r"json:\d+: not valid JSON"),
        ('"abort_held"', '"x(): pass #"', "not a file of tours: tours.*name"),
        ('"abort_held"', '"abort_running"', "listed twice"),
        ('"nixl-pull"', '"other"', "unknown spec 'other'"),
    ],
)
def test_a_broken_file_of_tours_is_refused(toy, old, new, message):
    (path,) = (toy.folder / "tours").iterdir()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        render(toy)


def test_long_and_odd_text_is_lint_clean_and_stays_text(toy, tmp_path):
    (path,) = (toy.folder / "tours").iterdir()
    odd = '"""\nraise SystemExit # \\ ' + "long " * 30
    path.write_text(path.read_text().replace('"abort: held"', json.dumps(odd)))
    source = render(toy)[f"{FILE}.py"]
    assert "raise SystemExit" in source
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))
    (tmp_path / "test_it.py").write_text(source)
    config = ["--config", str(loader.spec_folder().parent / "pyproject.toml")]
    for command in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, *config, tmp_path / "test_it.py"]
        assert subprocess.run(ruff).returncode == 0
