"""The offloading and multi specs: each property that no finding breaks can fail."""

import json
import shutil

import pytest

from model import check
from model.lang import loader


@pytest.fixture
def violated(capsys):
    def run(spec, scenario, *settings):
        check.main([spec, "--scenario", scenario, "--json", *(f"--set={s}" for s in settings)])
        results = json.loads(capsys.readouterr().out)["results"]
        return {row["property"] for row in results if row["verdict"] == "violated"}

    return run


def test_a_report_from_the_child_that_was_not_chosen_would_crash_the_scheduler(violated):
    broken = violated("multi", "failed-copy", "UNCHOSEN_REPORTS=true")
    assert {"ReportedOnce", "NoCrash"} <= broken


def test_the_assumption_about_flushes_does_not_hide_a_missing_fence(violated):
    assert "RightKV" in violated("multi", "nixl-first", "FENCES_EVERY_ALLOCATION=false")


@pytest.mark.parametrize(
    ("properties", "name", "old", "new"),
    [
        ({"CleanAtRest"}, "manager.py", "chunk.readers -= 1", "pass"),
        (
            {"BlocksFreed", "FreedWithoutTimeout", "RequestEnds"},
            "connector.py",
            "report_received(self.name, engine, r, job.has_failed, WORKER_HALF.get_finished)",
            "pass",
        ),
        (
            {"LoadedAgain"},
            "connector.py",
            "Match.ASYNC_HIT if is_hit else",
            "Match.MISS if is_hit else",
        ),
        ({"NoFailureWithoutFault"}, "copier.py", "s.history.record_fault(r)", "pass"),
    ],
)
def test_a_broken_connector_is_caught(violated, tmp_path, monkeypatch, properties, name, old, new):
    copy = tmp_path / "spec"
    shutil.copytree(loader.spec_folder(), copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)
    path = copy / "connectors" / "offloading" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert properties <= violated("offloading", "failed-copies")


@pytest.mark.parametrize("scenario", ["failed-copy", "range-aware"])
def test_a_copy_that_fails_before_the_handshake_breaks_only_what_is_known(scenario, capsys):
    arguments = ["--scenario", scenario, "--set", "HANDSHAKE_BEATS_IDLENESS=false", "--json"]
    check.main(["multi", *arguments])
    results = json.loads(capsys.readouterr().out)["results"]
    broken = {(row["property"], row["finding"]) for row in results if row["verdict"] == "violated"}
    assert broken == {("FreedWithoutTimeout", "unchosen-release-unsent-when-idle")}
