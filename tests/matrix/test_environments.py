"""The real uv, on tiny wheels in a local folder."""

import dataclasses
import shutil
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gen.matrix.environments import Environments, recipe
from gen.run.errors import RunError
from gen.run.processes import Processes
from gen.run.releases import Release, Table, table
from model.lang import loader
from model.lang.errors import UsageError

TABLE = Table(["torch==2"], [], exclude=["gpu"], binaries=["_C*.so"], connectors={}, releases={})
RECIPE = recipe(TABLE, Release("old", [], {"vllm": "1", "lmcache": "1"}))


def write_wheel(folder, name, version, *requires):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"version = {version}",
        f"{name}/_C.abi3.so": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    (folder := tmp_path / "wheels").mkdir()
    write_wheel(folder, "torch", 2)
    write_wheel(folder, "helper", 1)
    write_wheel(folder, "vllm", 1, "torch==1", "gpu", "helper")
    write_wheel(folder, "vllm", 2)
    write_wheel(folder, "lmcache", 1, "vllm==9")
    (tmp_path / "uv.toml").write_text(f'no-index = true\nfind-links = ["{folder}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    return folder


@pytest.fixture
def environments(tmp_path, wheels):
    (tmp_path / "cache").mkdir()
    return Environments(tmp_path / "cache", Processes(timeout=120))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def versions(python):
    code = "import helper, lmcache, torch, vllm; print(torch.version, vllm.version)"
    return subprocess.check_output([python, "-c", code], text=True).split()


def test_a_release_gets_the_shared_torch_and_no_kernels(environments, log):
    assert versions(environments.python(RECIPE, log)) == ["2", "1"]
    folder = environments.folder(RECIPE)
    assert not list(folder.rglob("torch"))
    assert {path.parent.name for path in folder.rglob("_C.abi3.so")} == {"helper", "lmcache"}


def test_it_is_built_again_only_when_its_entry_changes(environments, wheels, log):
    first = environments.python(RECIPE, log)
    log.unlink()
    assert environments.python(RECIPE, log) == first
    assert not log.exists()
    newer = recipe(TABLE, Release("old", [], {"vllm": "2", "lmcache": "1"}, ["helper"]))
    assert versions(environments.python(newer, log)) == ["2", "2"]
    assert versions(first) == ["2", "1"]


def test_an_install_that_stopped_half_way_starts_afresh(environments, wheels, log):
    (wheels / "lmcache-1-py3-none-any.whl").unlink()
    with pytest.raises(RunError, match="installing old failed"):
        environments.python(RECIPE, log)
    assert "lmcache" in log.read_text()
    next(environments.folder(RECIPE).rglob("helper/__init__.py")).unlink()
    write_wheel(wheels, "lmcache", 1)
    assert versions(environments.python(RECIPE, log)) == ["2", "1"]
    assert list(environments.folder(RECIPE).rglob("helper/__init__.py"))


def test_two_runs_at_once_build_it_once(environments, log):
    with ThreadPoolExecutor(2) as pool:
        pythons = list(pool.map(lambda _: environments.python(RECIPE, log), range(2)))
    assert [versions(python) for python in pythons] == [["2", "1"]] * 2
    assert log.read_text().count("+ helper==1") == 1


def test_only_what_is_missing_needs_disk(environments, log, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e9))
    with pytest.raises(UsageError, match=r"needs 11 GB in .*, and 2\.0 GB are free"):
        environments.check_can_build([RECIPE])
    environments.python(RECIPE, log)
    environments.check_can_build([RECIPE])
    with pytest.raises(UsageError, match="needs 4 GB"):
        environments.check_can_build([RECIPE, dataclasses.replace(RECIPE, name="new")])


def test_uv_may_be_in_the_checkout(environments, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e12))
    monkeypatch.setattr("gen.matrix.environments.CHECKOUT", tmp_path)
    with pytest.raises(UsageError, match=r"run `make \.uv/bin/uv`"):
        environments.check_can_build([RECIPE])
    (tmp_path / ".uv/bin").mkdir(parents=True)
    (tmp_path / ".uv/bin/uv").touch(0o755)
    environments.check_can_build([RECIPE])


@pytest.mark.parametrize("source", loader.bundled(), ids=lambda source: source.name)
def test_the_table_has_every_release_of_a_spec(source):
    assert table().releases_of(source.name).keys() == loader.load(source).releases.keys()
