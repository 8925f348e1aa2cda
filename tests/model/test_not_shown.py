"""A run that leaves something unchecked, without being asked to, exits with 3."""

import pytest

LOOP = """
TOP = param("TOP", 3, range(1, 4))

class State(Record):
    n: Annotated[int, Range(0, 3)]

@action
def step(s):
    require(s.n < {stop})
    s.n = (s.n + 1) % 4
"""
SMALL = "@invariant\ndef Small(s): return s.n <= 3"
RISES = "@liveness\ndef Rises(s): return leads_to(s.n == 0, s.n == 2)"


def test_induction_passes_if_it_is_asked_for_invariants_only(check, write_spec):
    path = write_spec(LOOP.format(stop=4), SMALL, RISES)
    assert check(path, "--engine", "induct").status == 3
    ran = check(path, "--engine", "induct", "--property", "Small", "--json")
    assert (ran.status, ran.verdicts) == (0, {"Small": "proved"})
    assert "unknown property" in check(path, "--property", "Smal").refusal()


@pytest.mark.parametrize(
    ("engine", "stop", "status", "verdict"),
    [("induct", 4, 0, "proved"), ("induct", 2, 1, "violated"), ("bmc", 2, 1, "violated")],
)
def test_z3_checks_deadlock_too(check, write_spec, engine, stop, status, verdict):
    ran = check(write_spec(LOOP.format(stop=stop), SMALL), "--engine", engine, "--json")
    assert (ran.status, ran.verdicts["NoDeadlock"]) == (status, verdict)


def test_a_spec_with_no_property_shows_nothing(check, write_spec):
    path = write_spec(LOOP.format(stop=4))
    ran = check(path)
    assert ran.status == 3 and "NOT SHOWN (the spec declares no property" in ran.out
    assert check(path, "--property", "NoDeadlock").status == 0


def test_a_property_that_no_scenario_has_is_not_shown(check, write_spec):
    only_at_three = (
        "scenario('low', '', TOP=1)\ndef Low(s): return s.n < 1\nif TOP == 3: invariant(Low)"
    )
    ran = check(write_spec(LOOP.format(stop=4), SMALL, only_at_three), "--json")
    assert (ran.status, ran.result("Low")["reason"]) == (3, "no scenario checks it")


def test_a_release_that_no_scenario_runs_on_is_not_shown(check, write_spec):
    releases = "release('1')\nrelease('2')\nscenario('new', '', ['2'])"
    path = write_spec(LOOP.format(stop=4), SMALL, releases)
    ran = check(path, "--release", "1")
    assert ran.status == 3 and "NOT SHOWN (no scenario checks it): Small" in ran.out


def test_an_error_that_is_no_exception_is_no_verdict(check, write_spec):
    assert check(write_spec("raise BaseException")).status == 70
