"""The folder in which child processes find kvspec's packages and tests, and nothing else."""

import functools
import hashlib
import importlib.metadata
import subprocess
import sys
import tempfile
from pathlib import Path

from model.run import caches

ROOT = Path(__file__).parents[2]  # a checkout, or site-packages
_PYTEST_INI = "[pytest]\naddopts = -rxX --import-mode=importlib\npythonpath = .\n"


def is_checkout() -> bool:
    return (ROOT / "pyproject.toml").is_file() and (ROOT / "tests" / "gen").is_dir()


@functools.cache
def folder() -> Path:
    """Never site-packages: its vLLM would hide a release's own, and it has no tests."""
    if is_checkout():
        return ROOT
    files = [each.read_text("RECORD") for each in importlib.metadata.distributions(name="kvspec")]
    digest = hashlib.sha256(repr((ROOT, files)).encode()).hexdigest()[:8]
    wanted = caches.home() / f"workspace-{digest}"
    with caches.writing_to(wanted.parent):
        try:
            if not wanted.is_dir():
                _build(wanted)
        except OSError:
            if not wanted.is_dir():  # Else another run has built it meanwhile.
                raise
    return wanted


def _build(wanted: Path) -> None:
    wanted.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=wanted.parent, prefix=".") as scratch:
        (staged := Path(scratch, wanted.name)).mkdir()
        for package in ("model", "spec", "gen"):
            (staged / package).symlink_to(ROOT / package)
        (staged / "pytest.ini").write_text(_PYTEST_INI)
        print(f"generating the tests in {wanted}, once", file=sys.stderr)
        command = [sys.executable, "-m", "gen"]
        subprocess.run(command, cwd=staged, stdout=subprocess.DEVNULL, check=True)
        staged.rename(wanted)
