"""Which releases share a model check, judged by the checker's own plans."""

import pytest

from gen.matrix import sharing
from model.lang import loader
from model.run.catalogue import read_findings
from model.run.plan import Selection, plans

SPEC = """
from model import Record, action, invariant, param, prove, release, scenario
STICKS = param("STICKS", False)
for name in "abcd":
    release(name, STICKS=name in {sticky!r})
scenario("everywhere", "")
scenario("some", "", {some!r})
class State(Record):
    up: bool = False
@action
def flip(s: State) -> None:
    s.up = STICKS or not s.up
@invariant
def Down(s: State) -> bool:
    return not s.up
prove(Down)
"""
FINDING = """
[[finding]]
name = "bug"
spec = "flag"
status = "open"
summary = ""
breaks = { Down = "flag" }
"""


def work(path, release):
    (plan,) = plans(Selection(str(path), release))
    return repr(
        [
            (j.title, j.spec.values, j.engine, j.expects, j.other_findings, j.trace_id)
            for j in plan.jobs
        ]
    )


@pytest.mark.parametrize(
    ("sticky", "some", "entry", "groups"),
    [
        ("", "abcd", "", "abc d"),
        ("b", "abcd", "", "ac b d"),
        ("", "ad", "", "a bc d"),
        ("", "abcd", 'release = "c"', "ab c d"),
        ("", "abcd", 'not_applicable = { a = "why", c = "why else" }', "ac b d"),
        ("", "abcd", 'releases = { a = ["Down"], d = ["Down"] }', "a bc d"),
    ],
)
def test_releases_share_a_check_when_their_plans_are_equal(tmp_path, sticky, some, entry, groups):
    path = tmp_path / "flag.py"
    path.write_text(SPEC.format(sticky=sticky, some=tuple(some)))
    (tmp_path / "findings.toml").write_text(f"format_version = 1\n{FINDING}{entry}\n")
    spec = loader.load(loader.find(str(path)))
    found = sharing.alike(spec, read_findings(loader.find(str(path))), list("abcd"))
    assert " ".join(map("".join, found)) == groups
    assert all(len({work(path, release) for release in group}) == 1 for group in found)
    assert len({work(path, group[0]) for group in found}) == len(found)
