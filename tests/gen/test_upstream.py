"""What a finding's folder holds. tests/installed runs one."""

import ast
import re
import sys
from pathlib import Path

import pytest

from gen.upstream import imports
from gen.upstream.__main__ import main
from gen.upstream.folder import contents
from model.lang.errors import UsageError
from model.run.catalogue import bundled_findings

NAME = "release-unsent-when-idle"
FINDINGS = {f.name: f for f in bundled_findings() if f.status != "rule"}
WITH_VLLM = {"msgspec", "numpy", "prometheus_client", "psutil", "torch", "zmq"}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("spec", sorted({finding.spec for finding in FINDINGS.values()}))
def test_a_folder_imports_only_itself_and_what_its_report_installs(spec):
    files = contents(next(each for each in FINDINGS.values() if each.spec == spec))
    commands = re.findall(r"uv pip install (.*)", files[Path("README.md")])
    installed = re.findall(r"(\w+)[=>]=", " ".join(commands).replace("-", "_"))
    assert {"greenlet", "pytest"} <= set(installed)
    allowed = {*sys.stdlib_module_names, *WITH_VLLM, *installed}
    own = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in files}
    for path in (each for each in files if each.suffix == ".py"):
        for node in ast.walk(ast.parse(files[path])):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else modules:
                assert module in own or module.split(".")[0] in allowed, path


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ("offloading", "vllm/copy_handler.py"),
        ("offloading", "vllm/host_runtime.py"),
        ("lmcache-mp", "adapters/lmcache_mp/launcher.py"),
    ],
)
def test_it_has_the_files_that_are_loaded_by_name_and_no_other_connectors(spec, named):
    files = contents(next(each for each in FINDINGS.values() if each.spec == spec))
    rig = Path("gen/rig")
    wanted = {rig / named, rig / "vllm/mixin_worker.py", Path("spec/releases.toml")}
    assert wanted <= files.keys()
    adapters = {path.parent.name for path in files if path.parent.parent == rig / "adapters"}
    assert adapters == {spec.replace("-", "_")}


def test_it_has_a_module_that_a_connector_names_in_full(tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "ROOT", tmp_path)
    monkeypatch.setattr(imports, "_GEN", tmp_path / "gen")
    (folder := tmp_path / "gen/rig/adapters/mine").mkdir(parents=True)
    (folder / "__init__.py").write_text('MODULE_PATH = "gen.rig.adapters.mine.named"')
    (folder / "named.py").touch()
    (folder / "unused.py").touch()
    needed = imports.needed_by(["gen.rig.adapters.mine"])
    assert needed == [folder / "__init__.py", folder / "named.py"]


def test_the_report_follows_the_catalogue():
    def report(**changes):
        return contents(FINDINGS[NAME].model_copy(update=changes))[Path("README.md")]

    usual = report()
    assert "nixl==" in usual and "```mermaid" in usual and "model only" not in usual
    other = report(ran_on_real_code=False, releases={"0.12.0": ["FreedWithoutTimeout"]})
    assert "model only" in other and "vllm==0.12.0 'transformers<5'" in other
    assert "| 0.12.0 | breaks `FreedWithoutTimeout` |" in other


def test_a_second_run_restores_what_is_missing_and_keeps_the_rest(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert main([NAME, "--out", str(tmp_path)]) == 0
    before = snapshot(tmp_path)
    (tmp_path / "conftest.py").unlink()
    assert main([NAME, "--out", str(tmp_path)]) == 0
    assert snapshot(tmp_path) == before and before[tmp_path / "notes.txt"] == b"mine"


@pytest.mark.parametrize("mine", ["README.md", "gen", "conftest.py/inside", "gen/rig/engine.py"])
def test_nothing_is_written_if_something_is_in_the_way(tmp_path, mine):
    (tmp_path / mine).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mine).write_text("mine")
    with pytest.raises(UsageError, match="is in the way"):
        main([NAME, "--out", str(tmp_path)])
    assert snapshot(tmp_path) == {tmp_path / mine: b"mine"}


@pytest.mark.parametrize(
    ("name", "message"), [("../x", f"unknown finding.*{NAME}"), ("save-keeps-blocks", "is a rule")]
)
def test_only_a_bug_has_a_folder(name, message):
    with pytest.raises(UsageError, match=message):
        main([name])
