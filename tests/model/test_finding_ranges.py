"""Version 2 of findings.toml gives a finding's releases as ranges."""

import pytest

from model.lang import loader
from model.lang.errors import UsageError
from model.run.catalogue import read_findings

SPEC = """
for name in "abcd":
    release(name)

class State(Record):
    pass
"""
FINDING = """format_version = 2
spec = "example"

[[finding]]
name = "bug"
status = "open"
summary = "A bug."
breaks = { One = "server", Two = "server" }
"""
BOTH = ["One", "Two"]


@pytest.fixture
def read(write_spec, tmp_path):
    def read(keys):
        (tmp_path / "findings.toml").write_text(FINDING + keys)
        (finding,) = read_findings(loader.find(str(write_spec(SPEC))))
        return finding

    return read


@pytest.mark.parametrize(
    ("keys", "having", "home"),
    [
        ("", "abcd", None),
        ('since = "b"', "bcd", None),
        ('until = "c"', "ab", "b"),
        ('since = "b"\nuntil = "d"', "bc", "c"),
        ('until = "d"\nrelease = "a"', "abc", "a"),
        ('until = "d"\nnot_applicable = [{ since = "c", reason = "why" }]', "ab", "b"),
    ],
)
def test_since_is_inside_and_until_outside(read, keys, having, home):
    finding = read(keys)
    assert "".join(name for name in "abcd" if finding.breaks_on(name) == BOTH) == having
    assert finding.release == home


def test_part_of_the_range_may_break_less(read):
    finding = read('since = "b"\nbreaks_on = [{ until = "c", breaks = ["Two"] }]')
    assert finding.releases == {"b": ["Two"], "c": BOTH, "d": BOTH}


def test_part_of_the_range_may_break_in_settle(read):
    finding = read('breaks_on = [{ until = "c", breaks = ["One", "Two"], in_settle = ["Two"] }]')
    assert finding.in_settle == {"a": ["Two"], "b": ["Two"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('since = "e"', "unknown release 'e'"),
        ('since = ""', "unknown release ''"),
        ("since = 0.35", "since: Input should be a valid string"),
        ('since = "c"\nuntil = "c"', "no release in it"),
        (
            'since = "c"\nnot_applicable = [{ since = "b", reason = "why" }]',
            "not applicable on any",
        ),
        ('since = "c"\nbreaks_on = [{ until = "b", breaks = ["One"] }]', "range of breaks_on"),
        ('breaks_on = [{ breaks = ["One"], in_settle = ["Two"] }]', "in_settle 'Two'"),
        ('releases = { a = ["One"] }', "releases: Extra inputs"),
    ],
)
def test_a_range_that_means_nothing_is_refused(read, keys, message):
    with pytest.raises(UsageError, match=f"findings.toml: .*{message}"):
        read(keys)
