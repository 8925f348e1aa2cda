"""`python -m gen.findings`, and the test that pytest runs for a finding."""

import importlib
import sys

import pytest

from gen.findings import installed, patching
from gen.findings.__main__ import main
from gen.run import findings
from gen.run.deployments import reproductions
from gen.run.verdicts import Outcome
from model.lang.errors import UsageError

SALT, SUBJECT = "example-ignores-salt", "ExampleConnector:example"
FAILING = f"""
import pytest
from gen.rig.deployment import Deployment

@pytest.mark.connector({SUBJECT!r})
def test_it(cluster):
    cluster.deployment = Deployment(extra_key="cache_salt", max_tokens=1)
    cluster.start(pair=False, loads="sync", room=1, decode_tokens=1)
    cluster.router.submit("a")
    cluster.settle()
"""
PATCH = "--- a/toy/part.py\n+++ b/toy/part.py\n@@ -1 +1 @@\n-VALUE = 1\n+VALUE = 2\n"


@pytest.fixture(autouse=True)
def keeps_the_network(monkeypatch):
    """The command would move this process into a namespace, for all later tests."""
    monkeypatch.setattr("gen.run.loopback.enter", lambda: None)


def test_a_failing_test_is_shrunk_and_saved(tmp_path):
    (tmp_path / "mine.py").write_text(FAILING)
    assert main(["save", SALT, f"{tmp_path}/mine.py::test_it", f"--folder={tmp_path}"]) == 0
    (finding,) = (each for each in findings.catalogue() if each.name == SALT)
    assert (tmp_path / f"{SALT}.json").read_text() == finding.reproduction.read_text()


def test_a_test_that_passes_is_not_saved(tmp_path):
    (tmp_path / "mine.py").write_text(FAILING.replace('"cache_salt"', "None"))
    assert main(["save", "new", f"{tmp_path}/mine.py::test_it", f"--folder={tmp_path}"]) == 3
    assert not (tmp_path / "new.json").exists()


def test_a_finding_that_no_longer_shows_looks_fixed(monkeypatch):
    subject = installed.by_name()[SUBJECT]
    case, new_cluster = reproductions.cases(subject)[SALT], subject.load()
    assert reproductions.run(SALT, case, new_cluster)[1].outcome is Outcome.REPRODUCED
    module = "vllm.distributed.kv_transfer.kv_connector.v1.example_connector"
    monkeypatch.setattr(f"{module}.ExampleConnector._found_match_for_request", lambda *_: False)
    assert reproductions.run(SALT, case, new_cluster)[1].looks_fixed


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (package := tmp_path / "site" / "toy").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "part.py").write_text("VALUE = 1\n")
    (tmp_path / "fix.patch").write_text(PATCH)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield package
    for name in ("toy", "toy.part"):
        sys.modules.pop(name, None)


def test_a_patch_changes_only_a_copy(toy, tmp_path):
    patching.apply(tmp_path / "fix.patch", tmp_path / "copies")
    assert importlib.import_module("toy.part").VALUE == 2
    assert (toy / "part.py").read_text() == "VALUE = 1\n"
    with pytest.raises(UsageError, match="already imported"):
        patching.apply(tmp_path / "fix.patch", tmp_path / "more")


def test_a_patch_that_does_not_fit_is_refused(toy, tmp_path):
    (toy / "part.py").write_text("VALUE = 3\n")
    with pytest.raises(UsageError, match="does not apply"):
        patching.apply(tmp_path / "fix.patch", tmp_path / "copies")
