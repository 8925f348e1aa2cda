"""Environments that have this one's dependencies, and no way to import the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def uv(*arguments):
    program = shutil.which("uv") or ROOT / ".uv" / "bin" / "uv"
    subprocess.run([program, "--quiet", *arguments], check=True)


class Environment:
    def __init__(self, folder, without=()):
        self.folder = folder
        uv("venv", "--no-project", "--python", sys.executable, folder / "venv")
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))
        (borrowed := folder / "borrowed").mkdir()
        for each in Path(sysconfig.get_path("purelib")).iterdir():
            if not any(name in each.name for name in ("kvspec", *without)):
                (borrowed / each.name).symlink_to(each)
        (self.packages / "borrowed.pth").write_text(f"{borrowed}\n")

    def install(self, requirement):
        uv("pip", "install", "--no-deps", "--python", self.folder / "venv", requirement)
        self.as_installed = self.files()
        return self

    def files(self):
        """Less Python's own bytecode, which an installer may leave to the first import."""
        found = (each for each in self.packages.rglob("*") if each.is_file())
        return {each: each.stat().st_mtime_ns for each in found if each.suffix != ".pyc"}

    def run(self, line, cwd, status=0, **variables):
        program, *arguments = shlex.split(line)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        if not {"test", "pytest"} & set(arguments):
            inherited["XDG_CACHE_HOME"] = str(self.folder / "cache")  # vLLM's is dear to fill.
        done = subprocess.run(
            [self.folder / "venv" / "bin" / program, *arguments],
            cwd=cwd,
            env=inherited | variables,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    return Environment(folder).install(next(folder.glob("*.whl")))


@pytest.fixture
def installed(from_wheel):
    yield from_wheel
    assert from_wheel.files() == from_wheel.as_installed


@pytest.fixture
def from_git(tmp_path_factory):
    without = ("vllm", "torch", "pytest", "hypothesis", "greenlet")
    return Environment(tmp_path_factory.mktemp("git"), without).install(f"git+{ROOT.as_uri()}")


@pytest.fixture
def without_kvspec(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("bare"), ("hypothesis", "itf_py"))
