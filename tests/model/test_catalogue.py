"""findings.toml decides which violations fail a run."""

import pytest

from model.lang import loader

LOCK = """
ALONE = assumption("alone", "One client at a time.")
LOCKS = param("locks", False)

class State(Record):
    inside: Annotated[int, Range(0, 2)]

@action
def enter(s):
    require(s.inside < (1 if ALONE or LOCKS else 2))
    s.inside += 1

@action
def leave(s):
    require(s.inside > 0)
    s.inside -= 1

@invariant
def Exclusive(s):
    return s.inside < 2
"""

FINDINGS = """format_version = 1

[[finding]]
name = "two-inside"
spec = "example"
status = "open"
summary = "Nothing keeps a second client out."
set = { alone = false }
fix = { locks = true }
breaks = { Exclusive = "server" }
"""


@pytest.fixture
def catalogue(tmp_path):
    path = tmp_path / "findings.toml"
    path.write_text(FINDINGS)
    return path


def violations(ran):
    return {(r["property"], r["finding"]) for r in ran.results if r["verdict"] == "violated"}


def test_a_known_finding_passes_and_names_its_trace(check, write_spec, catalogue, tmp_path):
    ran = check(write_spec(LOCK), "--json", "--out", tmp_path / "out")
    assert (ran.status, violations(ran)) == (0, {("Exclusive", "two-inside")})
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["two-inside.itf.json"]


def test_without_the_catalogue_the_same_violation_is_new(check, write_spec):
    ran = check(write_spec(LOCK), "--set", "alone=false", "--json")
    assert (ran.status, violations(ran)) == (1, {("Exclusive", None)})


def test_another_property_broken_in_the_same_window_is_new(check, write_spec, catalogue):
    ran = check(write_spec(LOCK, "@invariant\ndef Roomy(s): return s.inside != 2"), "--json")
    assert (ran.status, violations(ran)) == (1, {("Exclusive", "two-inside"), ("Roomy", None)})


def test_a_violation_under_every_assumption_is_new(check, write_spec, catalogue):
    ran = check(write_spec(LOCK.replace("ALONE or LOCKS", "LOCKS")), "--json")
    assert ran.status == 1 and ("Exclusive", None) in violations(ran)


def test_a_fix_that_does_not_fix_fails(check, write_spec, catalogue):
    ran = check(write_spec(LOCK.replace("ALONE or LOCKS", "ALONE")), "--json")
    assert ran.status == 1 and ("Exclusive", None) in violations(ran)


def test_a_finding_that_no_longer_shows_fails(check, write_spec, catalogue):
    ran = check(write_spec(LOCK.replace("ALONE or LOCKS", "True")), "--json")
    assert (ran.status, violations(ran)) == (1, set())
    assert [r["verdict"] for r in ran.results if r["finding"]] == ["holds"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"open"', "open", ["not valid TOML", "line 6"]),
        ('"open"', '"closed"', ["status", "'trade-off'"]),
        ("summary", "sumary", ["summary"]),
        ("Exclusive", "Exclusiv", ["'Exclusiv'", "choose from: Exclusive"]),
        ("alone =", "lonely =", ["'lonely'", "choose from: alone, locks"]),
        ("alone = false", "alone = 7", ["alone cannot be '7'"]),
        ("alone = false", 'alone = "false"', ["alone cannot be 'false'"]),
        ('spec = "', 'spec = "x', ["unknown spec"]),
        ("version = 1", "version = 3", ["format 3"]),
    ],
)
def test_a_broken_catalogue_is_refused(check, write_spec, catalogue, old, new, words):
    catalogue.write_text(FINDINGS.replace(old, new))
    message = check(write_spec(LOCK)).refusal()
    assert [word for word in [str(catalogue), *words] if word not in message] == []


@pytest.mark.parametrize(
    ("status", "locks", "is_folded"),
    [("fixed", "False", True), ("open", "False", False), ("open", "True", False)],
)
def test_the_default_table_folds_only_closed_findings_that_still_show(
    check, write_spec, catalogue, monkeypatch, status, locks, is_folded
):
    path = write_spec(LOCK.replace('"locks", False', f'"locks", {locks}'))
    catalogue.write_text(FINDINGS.replace("open", status))
    source = loader.find(str(path))
    monkeypatch.setattr(loader, "bundled", lambda: [source])
    out = check().out
    assert ("two-inside" not in out) == is_folded


def test_only_a_bundled_finding_is_said_to_be_told_by_name(check, write_spec, catalogue):
    own = check(write_spec(LOCK)).out
    assert "model.trace FILE" in own and "model.trace FINDING" not in own
    assert "model.trace FINDING" in check("offloading", "--release", "0.13.0", "--jobs", 1).out
