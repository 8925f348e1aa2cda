from pathlib import Path

import pytest

from gen.__main__ import main
from gen.render.findings_page import render_page
from gen.render.tests import conftest
from gen.run.deployments import saved
from gen.run.findings import catalogue
from model.lang import loader
from model.lang.errors import UsageError
from model.run.catalogue import Finding, bundled_findings
from model.traces import itf, story

TRACES = loader.spec_folder() / "traces"
PAGE = Path("docs/findings.md")
GENERATED = Path(__file__).parents[1] / "generated"
TESTS = {path.name: path.read_text() for path in GENERATED.glob("*.py")}


@pytest.fixture(autouse=True)
def without_replays(monkeypatch):
    """They take a minute, and only the tests need them."""
    monkeypatch.setattr("gen.__main__.render", lambda *_: {"test_it.py": conftest()})
    monkeypatch.setattr("gen.__main__.render_tours", lambda *_: {})


def test_each_finding_has_its_own_trace_and_link():
    sections = render_page(TRACES, TESTS).split("\n### ")[1:]
    by_name = dict(section.split("\n", 1) for section in sections)
    findings = [each for each in bundled_findings() if each.status != "rule"]
    assert by_name.keys() == {finding.name for finding in (*findings, *catalogue())}
    for finding in catalogue():
        assert repr(saved.read(finding).deployment) in by_name[finding.name]
    for finding in findings:
        trace = itf.read(TRACES / f"{finding.name}{itf.SUFFIX}")
        assert story.as_text(trace) in by_name[finding.name]
        assert (f"<{finding.upstream}>" in by_name[finding.name]) == bool(finding.upstream)


def test_each_open_finding_says_how_servers_show_it_or_why_not():
    sections = dict(each.split("\n", 1) for each in render_page(TRACES, TESTS).split("\n### ")[1:])
    for finding in (each for each in (*bundled_findings(), *catalogue()) if each.status == "open"):
        assert sections[finding.name].lower().count("on real servers: ") == 1
    for name in ("second-reader", "lease-expires-with-heartbeats-unread"):
        assert f"::test_{name.replace('-', '_')} --kv-stack serve" in sections[name]
    assert "Not forced on real servers: no gate holds" in sections["lookup-locks-leak"]


def test_releases_and_variants_are_told_against_the_finding(monkeypatch):
    finding = Finding(
        name="bug",
        spec="nixl-pull",
        status="fixed",
        summary="A bug.",
        release="0.11.0",
        scenario="retry",
        set={"ONE_READER": False},
        breaks={"RightKV": "worker", "ReportedOnce": "worker", "NoCrash": "worker"},
        releases={"0.11.0": ["RightKV", "ReportedOnce"], "0.11.1": ["NoCrash"]},
        not_applicable={"0.9.0.1": "this | that", "0.9.1": "this | that"},
        variant=[
            {"name": "draft", "summary": "Half.", "set": {}, "breaks": ["RightKV", "NoCrash"]}
        ],
    )
    monkeypatch.setattr("gen.render.findings_page.bundled_findings", lambda: [finding])
    releases = list(loader.load(loader.find("nixl-pull")).releases)
    assert set(render_page(TRACES, TESTS).splitlines()) >= {
        "- Status: fixed; shown in the model only.",
        "- The model shows it with `ONE_READER=False`, in the scenario `retry`.",
        r"| 0.9.0.1, 0.9.1 | not applicable: this \| that |",
        "| 0.11.0 | breaks `RightKV`, `ReportedOnce` |",
        "| 0.11.1 | breaks `NoCrash` |",
        f"| {', '.join(releases[releases.index('0.12.0') :])} | passes |",
        "| draft | Half. | Fixes `ReportedOnce`. Still breaks `RightKV`. Newly breaks `NoCrash`. |",
    }


def test_findings_are_counted_and_listed_by_cause(monkeypatch):
    shared = {"spec": "multi", "status": "open", "summary": "", "breaks": {"NoCrash": "worker"}}
    causes = {"effect": "root", "root": None, "other": None}
    findings = [Finding(name=name, cause=cause, **shared) for name, cause in causes.items()]
    monkeypatch.setattr("gen.render.findings_page.bundled_findings", lambda: findings)
    deployed = [each for each in catalogue() if each.bug == "example-ignores-salt"]
    monkeypatch.setattr("gen.run.findings.catalogue", lambda: deployed)
    page = render_page(TRACES, TESTS)
    assert "There are 3 distinct open bugs, in 5 findings." in page
    rows = [line.partition("]")[0] for line in page.splitlines() if "| multi |" in line]
    assert rows == ["| [root", "| ↳ [effect", "| [other"]


def test_the_page_goes_with_the_default_folder_only(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["--out", "elsewhere"]) == main(["--out", "elsewhere", "--check"]) == 0
    assert not PAGE.exists()
    assert main([]) == main(["--check"]) == 0
    PAGE.write_text(PAGE.read_text() + "more\n")
    assert main(["--check"]) == 1
    assert capsys.readouterr().err == "docs/findings.md is stale: run `python -m gen`\n"


def test_a_users_own_page_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PAGE.parent.mkdir()
    PAGE.write_text("mine")
    with pytest.raises(UsageError, match=r"findings\.md was not generated"):
        main([])
    assert PAGE.read_text() == "mine"
