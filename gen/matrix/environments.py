"""Builds and caches a virtual environment for each release, on top of one that holds torch."""

import contextlib
import fcntl
import hashlib
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gen.run.errors import RunError
from gen.run.processes import CHECKOUT, Processes
from gen.run.releases import Release, Table
from model.lang.errors import UsageError
from model.run import caches

SHARED_GB = 7
RELEASE_GB = 1
UNPACKING_GB = 3  # vLLM's whole wheel is on the disk for a moment


@dataclass(frozen=True)
class Recipe:
    name: str
    install: list[str]
    exclude: list[str] = field(default_factory=list)
    install_alone: list[str] = field(default_factory=list)  # without what they require
    trim: dict[str, list[str]] = field(default_factory=dict)  # pin: the files to leave out
    base: "Recipe | None" = None


def recipe(table: Table, release: Release) -> Recipe:
    pins = {name: f"{name}=={version}" for name, version in release.versions.items()}
    vllm = pins.pop("vllm")
    extras = [each for connector in release.connectors for each in connector.install]
    return Recipe(
        release.name,
        install=[vllm, *release.install, *extras, *table.rig],
        exclude=[*(pin.partition("==")[0] for pin in table.shared), *table.exclude],
        install_alone=list(pins.values()),
        trim={vllm: table.binaries},
        base=Recipe("shared", table.shared, table.exclude),
    )


def default_cache() -> Path:
    return caches.home() / "matrix"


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
        needed += SHARED_GB * sum(not self.is_built(each) for each in bases.values())
        if not needed:
            return
        _uv()
        needed += UNPACKING_GB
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
        with self._locked(folder) as lock:
            if not self.is_built(recipe):
                self._build(recipe, folder, log, lock)
                (folder / "complete").touch()
        return folder / "bin" / "python"

    def _build(self, recipe: Recipe, folder: Path, log: Path, lock: int) -> None:
        def uv(*arguments: str | Path) -> None:
            what = f"installing {recipe.name}"
            # uv holds the lock too, in case it is still writing after this process was killed.
            if self._processes.run(what, [_uv(), *arguments], log, inherit=[lock]):
                raise RunError(f"{what} failed", log)

        def install(*arguments: str | Path) -> None:
            uv("pip", "install", "--python", folder, *arguments)

        if folder.exists():
            shutil.rmtree(folder)  # What an interrupted install left.
        uv("venv", "--no-project", "--python", sys.executable, folder)
        for pin, patterns in recipe.trim.items():
            # Not through the user's uv cache, which would keep the files that are left out.
            whole, scratch = folder / "whole", folder / "cache"
            install("--no-deps", "--cache-dir", scratch, "--target", whole, pin)
            left_out = shutil.ignore_patterns(*patterns)
            shutil.copytree(whole, _packages(folder), ignore=left_out, dirs_exist_ok=True)
            shutil.rmtree(whole)
            shutil.rmtree(scratch)
        excludes = folder / "excludes.txt"
        excludes.write_text("\n".join(recipe.exclude))
        install("--excludes", excludes, *recipe.install)
        if recipe.install_alone:
            install("--no-deps", *recipe.install_alone)
        if recipe.base:
            (_packages(folder) / "base.pth").write_text(f"{_packages(self.folder(recipe.base))}\n")

    @contextlib.contextmanager
    def _locked(self, folder: Path) -> Iterator[int]:
        with Path(f"{folder}.lock").open("w") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    self._processes.pause()
            yield lock.fileno()


def _packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _uv() -> str:
    if found := shutil.which("uv") or shutil.which("uv", path=CHECKOUT / ".uv" / "bin"):
        return found
    raise UsageError("uv is not on PATH or in .uv/bin: run `make .uv/bin/uv`")
