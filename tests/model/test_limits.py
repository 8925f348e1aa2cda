"""Every limit ends a check as "not shown", wherever it is reached."""

import resource
import subprocess
import sys

import pytest

from model.engines import limits
from model.export import __main__ as export
from model.lang import reference
from tests.model.examples import COUNTER

MANY_STARTS = """
class State(Record):
    digits: Annotated[list[Annotated[int, Range(0, 9)]], Size(10)]

@initial
def start(s):
    for place in range(10):
        s.digits[place] = choose(range(10))
    require(WANTED(s))

@action
def idle(s):
    pass

@invariant
def Anything(s):
    return s.digits[0] >= 0
"""
WIDE = """
class State(Record):
    counts: Annotated[list[Annotated[int, Range(0, 50_000)]], Size(120)]

@action(place=range(5))
def count(s, place):
    s.counts[place] = (s.counts[place] + 1) % 50_001

@invariant
def Low(s):
    return s.counts[0] < 50_000
"""
EARLY = "@invariant\ndef Early(s): return s.counts[1] < 2"
# No product of two numbers is this prime, which z3 can only show by trying them.
FACTORS = """
class State(Record):
    x: Annotated[int, Range(0, 2**30)]
    y: Annotated[int, Range(0, 2**30)]
    found: bool

@action(bit=range(30), is_x=[False, True])
def grow(s, bit, is_x):
    if is_x and s.x + 2**bit <= 2**30:
        s.x += 2**bit
    elif not is_x and s.y + 2**bit <= 2**30:
        s.y += 2**bit
    s.found = s.x * s.y == 2**57 - 13

@invariant
def Prime(s):
    return not s.found
"""


@pytest.mark.parametrize("engine", ["explore", "bmc", "induct"])
@pytest.mark.parametrize("limit", [("--max-states", 100), ("--max-memory", "64K")])
def test_initial_states_count_towards_the_limits(write_spec, check, engine, limit):
    path = write_spec("def WANTED(s): return True", MANY_STARTS)
    ran = check(path, "--engine", engine, *limit, "--json")
    assert ran.status == 3
    assert ran.result("Anything")["reason"] == f"reached {limit[0]} in the initial states"


def test_tries_that_find_no_initial_state_end_by_default(write_spec, check, monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT_SECONDS", 0.2)
    ran = check(write_spec("def WANTED(s): return s.digits[0] == 9", MANY_STARTS), "--json")
    assert ran.status == 3 and "--max-seconds" in ran.result("Anything")["reason"]


@pytest.mark.parametrize("engine", [["induct"], ["bmc", "--depth", 200]])
def test_z3_has_a_time_limit_by_default(write_spec, check, monkeypatch, engine):
    monkeypatch.setattr(limits, "DEFAULT_SECONDS", 1)
    ran = check(write_spec(FACTORS), "--engine", *engine, "--json")
    assert (ran.status, ran.result("Prime")["reason"]) == (3, "reached --max-seconds")


def test_bmc_keeps_what_it_found_before_the_time_was_up(write_spec, check):
    path = write_spec(COUNTER, "@invariant\ndef Zero(s): return s.n == 0")
    ran = check(path, "--engine=bmc", "--depth", 10**9, "--max-seconds=2", "--json")
    assert (ran.status, ran.verdicts["Zero"], ran.verdicts["Small"]) == (
        1,
        "violated",
        "inconclusive",
    )


def test_z3_keeps_to_the_memory(write_spec, check):
    ran = check(write_spec(FACTORS), "--engine=induct", "--max-memory=20M", "--json")
    assert ran.status == 3 and "memory" in ran.result("Prime")["reason"]


def test_a_search_stops_at_a_time_that_is_given(write_spec, check):
    ran = check(write_spec(COUNTER), "--set", f"TOP={10**9 - 1}", "--max-seconds=1", "--json")
    assert (ran.status, ran.result("Small")["reason"]) == (3, "reached --max-seconds")


def test_a_search_leaves_the_machine_some_memory(write_spec, check, monkeypatch):
    monkeypatch.setattr(limits, "_SPARE_BYTES", 2**60)
    ran = check(write_spec(WIDE, EARLY), "--json")
    assert ran.verdicts["Early"] == "violated"
    assert ran.result("Low")["reason"] == f"reached {limits.MACHINES_MEMORY}"


def test_an_allocation_that_fails_is_no_traceback(write_spec):
    ran = subprocess.run(
        [sys.executable, "-m", "model.check", write_spec(WIDE), "--jobs=1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 2**29,) * 2),
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stderr) == (3, "") and limits.MACHINES_MEMORY in ran.stdout


FEW_IF_ASSUMED = """
FEW = assumption("FEW", "It starts at zero.")
class State(Record):
    digits: Annotated[list[Annotated[int, Range(0, 9)]], Size(4)]

@initial
def start(s):
    for place in range(0 if FEW else 4):
        s.digits[place] = choose(range(10))

@action
def idle(s):
    pass

@sometimes
def Odd(s):
    return sum(s.digits) > 0
"""
ODD = """format_version = 2
[[finding]]
name = "odd"
spec = "example"
status = "open"
summary = "x"
set = { FEW = false }
window = "Odd"
breaks = { Low = "x" }
"""


@pytest.fixture
def tries(monkeypatch, tmp_path):
    """How many initial states any process has made."""
    path, real = tmp_path / "tries", reference.initial_moves

    def counting(*arguments, **keywords):
        for move in real(*arguments, **keywords):
            with path.open("a") as file:
                file.write(".")
            yield move

    monkeypatch.setattr(reference, "initial_moves", counting)
    return lambda: len(path.read_text())


@pytest.mark.parametrize(("claim", "status"), [("s.digits[0] < 9", 3), ("s.digits[0] > 0", 1)])
def test_the_limits_bind_with_an_assumption_off_too(write_spec, check, tries, claim, status):
    path = write_spec(FEW_IF_ASSUMED, f"@invariant\ndef Low(s): return {claim}")
    path.with_name("findings.toml").write_text(ODD)
    assert check(path, "--max-states=20", "--jobs=1").status == status
    assert tries() < 200


@pytest.mark.parametrize("engine", ["bmc", "induct"])
def test_z3s_engines_list_the_initial_states_once(write_spec, check, tries, monkeypatch, engine):
    monkeypatch.setattr("model.engines.crosscheck.encoded.MAX_STARTS", 1)
    spec = FEW_IF_ASSUMED.replace("0 if FEW else 4", "1")
    check(write_spec(spec, "@invariant\ndef Low(s): return s.digits[1] < 9"), "--engine", engine)
    assert 10 <= tries() < 20


def test_a_command_without_options_for_limits_has_the_default_ones(write_spec, run, monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT_SECONDS", 0.1)
    path = write_spec(
        "def WANTED(s): return True", MANY_STARTS.replace("in range(10):", "in range(5):")
    )
    assert "too many initial states" in run(export, path, "--out", path.parent / "tla").refusal()
