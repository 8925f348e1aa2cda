"""Builds and caches a virtual environment for each release, on top of one that holds torch."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gen.matrix.errors import RunError
from gen.matrix.processes import CHECKOUT, Processes
from gen.rig.releases import Release, Table
from model.errors import UsageError

# With room for uv's cache, which holds a second copy when it is on another disk.
TORCH_GB = 10
RELEASE_GB = 2


@dataclass(frozen=True)
class Recipe:
    name: str
    install: list[str]
    install_alone: list[str] = field(default_factory=list)  # without what they require
    exclude: list[str] = field(default_factory=list)
    base: "Recipe | None" = None


def recipe(table: Table, release: Release) -> Recipe:
    pins = {name: f"{name}=={version}" for name, version in release.versions.items()}
    extras = [each for connector in release.connectors for each in connector.install]
    return Recipe(
        release.name,
        install=[pins.pop("vllm"), *release.install, *extras, *table.rig],
        install_alone=list(pins.values()),
        exclude=["torch", "triton", *table.exclude],
        base=Recipe("torch", [table.torch]),
    )


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kvspec" / "matrix"


class Environments:
    def __init__(self, cache: Path, processes: Processes) -> None:
        self.cache = cache
        self._processes = processes

    def folder(self, recipe: Recipe) -> Path:
        """A changed recipe gets a new folder, so that no run loses the one that it is using."""
        digest = hashlib.sha256(repr((recipe, sys.base_prefix, sys.version)).encode())
        return self.cache / f"{recipe.name}-{digest.hexdigest()[:8]}"

    def is_built(self, recipe: Recipe) -> bool:
        return (self.folder(recipe) / "complete").exists()

    def check_can_build(self, recipes: list[Recipe]) -> None:
        bases = {each.base.name: each.base for each in recipes if each.base}
        needed = RELEASE_GB * sum(not self.is_built(each) for each in recipes)
        needed += TORCH_GB * sum(not self.is_built(each) for each in bases.values())
        if not needed:
            return
        _uv()
        free = shutil.disk_usage(self.cache).free / 1e9
        if free < needed:
            raise UsageError(
                f"installing needs {needed} GB in {self.cache}, and {free:.1f} GB are free; "
                "make room, or set XDG_CACHE_HOME"
            )

    def python(self, recipe: Recipe, log: Path) -> Path:
        """The environment's interpreter, after building whatever is missing."""
        if recipe.base:
            self.python(recipe.base, log)
        folder = self.folder(recipe)
        with self._locked(folder):
            if not self.is_built(recipe):
                self._build(recipe, folder, log)
                (folder / "complete").touch()
        return folder / "bin" / "python"

    def _build(self, recipe: Recipe, folder: Path, log: Path) -> None:
        def uv(*arguments: str | Path) -> None:
            what = f"installing {recipe.name}"
            if self._processes.run(what, [_uv(), *arguments], log):
                raise RunError(f"{what} failed", log)

        if folder.exists():
            shutil.rmtree(folder)  # What an interrupted install left.
        uv("venv", "--no-project", "--python", sys.executable, folder)
        excludes = folder / "excludes.txt"
        excludes.write_text("\n".join(recipe.exclude))
        uv("pip", "install", "--python", folder, "--excludes", excludes, *recipe.install)
        if recipe.install_alone:
            uv("pip", "install", "--python", folder, "--no-deps", *recipe.install_alone)
        if recipe.base:
            (_packages(folder) / "base.pth").write_text(f"{_packages(self.folder(recipe.base))}\n")

    @contextlib.contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        with Path(f"{folder}.lock").open("w") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    self._processes.pause()
            yield


def _packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _uv() -> str:
    if found := shutil.which("uv") or shutil.which("uv", path=CHECKOUT / ".uv" / "bin"):
        return found
    raise UsageError("uv is not on PATH or in .uv/bin: run `make .uv/bin/uv`")
