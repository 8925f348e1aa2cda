"""Applies a patch to copies of the installed files, and has this process import those."""

import importlib.util
import re
import shutil
import subprocess
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

from model.lang.errors import UsageError


class _Copies:
    """A finder. A package keeps its installed folder, where the rest of its modules are."""

    def __init__(self) -> None:
        self.specs: dict[str, ModuleSpec | None] = {}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return self.specs.get(name)


def modules_of(patch: Path) -> dict[str, str]:
    """The modules that it changes, and their files."""
    names = re.findall(r"(?m)^\+\+\+ b/(\S+\.py)", patch.read_text("utf-8"))
    return {n.removesuffix(".py").removesuffix("/__init__").replace("/", "."): n for n in names}


def apply(patch: Path, folder: Path) -> None:
    """The copies go in `folder`. It must come before any of the patched modules is imported."""
    copies = _Copies()
    for module, name in modules_of(patch).items():
        installed, copy = _installed(patch, name), folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if installed.exists():
            shutil.copyfile(installed, copy)
        if module in sys.modules:
            raise UsageError(f"{patch} changes {module}, which this process has already imported")
        inner = [str(installed.parent)] if installed.stem == "__init__" else None
        copies.specs[module] = importlib.util.spec_from_file_location(
            module, copy, submodule_search_locations=inner
        )
    command = ["patch", "--strip=1", "--force", "--fuzz=0", f"--input={patch.resolve()}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode or not copies.specs:
        raise UsageError(f"{patch} does not apply: {' '.join((done.stdout + done.stderr).split())}")
    sys.meta_path.insert(0, copies)


def _installed(patch: Path, name: str) -> Path:
    package = importlib.util.find_spec(top := name.partition("/")[0])
    if not (package and package.origin):
        raise UsageError(f"{patch} changes {top}, which is not installed")
    return Path(package.origin).parents[1] / name
