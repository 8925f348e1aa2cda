"""What `python -m model.check` prints when no spec is named."""

import pytest

from model.lang import loader
from model.run import pool
from tests.model.conftest import IMPORTS
from tests.model.examples import COUNTER

FINDING = """
[[finding]]
name = "{spec}-reaches-{limit}"
spec = "{spec}"
status = "{status}"
summary = "It counts to {limit}."
set = {{ LIMIT = {limit} }}
breaks = {{ Small = "counter" }}
"""
RESET = "@action\ndef reset(s):\n    s.n = 0\n"


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    """Puts counters in the place of the bundled specs, each with findings of these statuses."""

    def make(**specs):
        findings = [
            FINDING.format(spec=name, limit=limit, status=status)
            for name, statuses in specs.items()
            for limit, status in enumerate(statuses, 1)
        ]
        (tmp_path / "findings.toml").write_text("format_version = 1\n" + "".join(findings))
        for name in specs:
            (tmp_path / f"{name}.py").write_text(IMPORTS + COUNTER + RESET * (name == "large"))
        sources = [loader.find(str(tmp_path / f"{name}.py")) for name in specs]
        monkeypatch.setattr(loader, "bundled", lambda: sources)

    return make


def test_it_leads_with_the_open_bugs_and_shows_the_first_of_each_spec(bundle, check):
    bundle(a=["trade-off", "open", "open"], b=["open"], c=["limit"])
    ran = check()
    headline, _, _, *rows = ran.out.splitlines()
    assert (ran.status, headline) == (0, "3 open bugs found.")
    assert [row.split()[:3] for row in rows[:3]] == [list("a21"), list("b10"), list("c01")]
    shown = [row.split()[:2] for row in rows if "-reaches-" in row]
    assert shown == [["a:", "a-reaches-2"], ["b:", "b-reaches-1"]]


def test_a_finding_that_no_longer_shows_is_not_counted(bundle, check):
    bundle(a=["open"], b=["fixed", "fixed", "fixed", "open"])  # No counter reaches 4.
    ran = check()
    assert (ran.status, ran.out.splitlines()[0]) == (1, "1 open bug found. NOT AS EXPECTED: b.")


def test_it_gives_no_count_if_it_looked_for_none(bundle, check):
    bundle(a=["open"])
    assert check("--engine", "induct").out.startswith("No known finding was checked.")


def test_the_largest_spec_starts_first_and_is_reported_in_its_place(bundle, check, monkeypatch):
    started, run_tasks = [], pool.run_tasks

    def record(tasks, workers):
        started.extend(task.run.args[0].spec.name for task in tasks)
        return run_tasks(tasks, workers)

    bundle(a=[], large=[], z=[])
    monkeypatch.setattr(pool, "run_tasks", record)
    reported = dict.fromkeys(result["spec"] for result in check("--json").results)
    assert (started, list(reported)) == (["large", "a", "z"], ["a", "large", "z"])


def test_findings_with_one_cause_count_as_one_bug(bundle, check, tmp_path):
    bundle(a=["open", "open"], b=["open"])
    path = tmp_path / "findings.toml"
    path.write_text(path.read_text() + 'cause = "a-reaches-1"\n')
    assert check().out.startswith("2 open bugs found, in 3 findings.")
    text = path.read_text().replace('"a-reaches-2"', '"a-reaches-2"\ncause = "b-reaches-1"')
    path.write_text(text)
    assert "has a cause itself" in check().refusal()
