"""Files that kvspec 0.1.0 wrote, or that its manual had users write. Never rewrite them."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from gen.__main__ import main as generate
from gen.run import expectations
from model import check, trace
from model.lang import loader
from model.run.catalogue import read_findings

OWN, BUNDLED = (Path(__file__).parent / "version_1" / name for name in ("own", "bundled"))
TRACES = sorted([*BUNDLED.glob("traces/*"), *OWN.glob("traces/*")])


def generated(folder):
    return "".join(path.read_text() for path in folder.glob("test_*.py"))


def tour_names(folder):
    documents = (json.loads(path.read_text()) for path in folder.glob("tours/*"))
    return [tour["name"] for each in documents for tour in each["tours"]]


def test_every_key_of_every_finding_is_read(tmp_path):
    shutil.copy(BUNDLED / "findings.toml", tmp_path)
    written = tomllib.loads((BUNDLED / "findings.toml").read_text())["finding"]
    paths = [tmp_path / f"{spec}.py" for spec in {each["spec"] for each in written}]
    for path in paths:
        path.touch()
    read = [each for path in paths for each in read_findings(loader.find(str(path)))]
    assert {each.name: each.model_dump(exclude_unset=True) for each in read} == {
        each["name"]: each for each in written
    }


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.name)
def test_a_trace_shows_every_step(path, capsys):
    states = json.loads(path.read_text())["states"]
    said = [each["text"] for state in states for each in state["#meta"].get("remarks", [])]
    assert trace.main([str(path)]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert said and [text for text in said if text not in shown] == []


def test_traces_and_tours_of_the_bundled_specs_become_tests(tmp_path):
    saved = ["--traces", BUNDLED / "traces", "--tours", BUNDLED / "tours", "--out", tmp_path]
    assert generate(list(map(str, saved))) == 0
    wanted = len(tour_names(BUNDLED)) + len(list(BUNDLED.glob("traces/*")))
    assert generated(tmp_path).count("\ndef test_") == wanted


def test_a_users_spec_is_checked_and_its_files_become_tests(tmp_path, capsys):
    spec = str(OWN / "abort.py")
    assert check.main([spec, "--jobs=1", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert [each["finding"] for each in results if each["verdict"] == "violated"] == ["cold-abort"]
    saved = ["--traces", OWN / "traces", "--tours", OWN / "tours", "--out", tmp_path]
    assert generate([spec, "--connector", "nixl-pull", *map(str, saved)]) == 0
    assert generated(tmp_path).count("\ndef test_") == len(tour_names(OWN)) + 1


def test_a_trace_keeps_its_steps_and_is_not_judged_where_its_finding_has_changed(tmp_path):
    assert generate(["--traces", str(BUNDLED / "traces"), "--out", str(tmp_path)]) == 0
    test = expectations.read(tmp_path / "test_mooncake.py")["test_stopped_prefill_strands_pull"]
    assert test.on("0.35.0").must_break == {"NoFailureWithoutFault": ("decode scheduler", 11)}
    assert "has changed since 0.35.0" in test.on("0.36.0").not_applicable
