"""Keeps each connector's run, for every tree that has the same source in all that it read."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from gen.review.interpreter import Interpreter
from gen.review.observations import Run
from gen.review.trees import Tree
from model.run import caches, files

KEPT = 20  # runs of each connector, of up to 5 MB each
_GEN = Path(__file__).parents[1]
_DRIVERS = (
    "rig/**/*.py",
    "events/*.py",
    "tutorial/*.py",
    "run/record*.py",
    "run/deployments/*.py",
    "run/findings.py",
    "../spec/connectors/*/findings.toml",
    "../spec/connectors/*/*.json",
    "review/cases.py",
    "review/observ*.py",
    "review/hangs.py",
    "review/kept.py",
    "review/probes.py",
    "review/repeats.py",
    "review/worker.py",
)
_SETTINGS = ("VLLM_", "UCX_", "NIXL_", "MC_", "MOONCAKE_", "LMCACHE_")  # The child inherits them.


def default_folder() -> Path:
    return caches.home() / "review"


def setup_digest(interpreter: Interpreter, tests: Path) -> str:
    """A digest of all that decides what a test does, except for the tree."""
    packages = {k: v for k, v in interpreter.packages.items() if k not in ("vllm", "kvspec")}
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    drivers = (path for pattern in _DRIVERS for path in _GEN.glob(pattern))
    code = caches.digest_of(drivers), caches.digest_of(tests.glob("test_*"))
    return _digest(json.dumps([interpreter.version, packages, settings, code], sort_keys=True))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Cache:
    """A file has three lines: the sources for which it holds, the run, and a digest of the two."""

    def __init__(self, folder: Path, setup: str) -> None:
        self._folder, self._setup = folder, setup

    def find(self, tree: Tree, connector: str) -> Run | None:
        for path in self._holding_for(tree, connector):
            with contextlib.suppress(OSError, ValueError):  # A damaged file is only a miss.
                sources, run, digest = path.read_text("utf-8").rstrip("\n").split("\n")
                if digest == _digest(sources + run):
                    path.touch()
                    return Run.model_validate_json(run)
        return None

    def keep(self, tree: Tree, run: Run) -> None:
        self.discard(tree, run.connector)  # An older run may have imported other modules.
        sources = json.dumps(tree.sources(run.imported))
        name = f"{self._setup}-{_digest(sources)}.jsonl"
        folder = self._folder / run.connector
        text = run.model_dump_json()
        files.write_all(folder, {name: f"{sources}\n{text}\n{_digest(sources + text)}\n"})
        with contextlib.suppress(FileNotFoundError):  # Another review is doing the same.
            for old in sorted(folder.glob("*.jsonl"), key=lambda p: -p.stat().st_mtime)[KEPT:]:
                old.unlink()

    def discard(self, tree: Tree, connector: str) -> None:
        for path in list(self._holding_for(tree, connector)):
            path.unlink(missing_ok=True)

    def _holding_for(self, tree: Tree, connector: str) -> Iterator[Path]:
        for path in sorted((self._folder / connector).glob(f"{self._setup}-*.jsonl")):
            with contextlib.suppress(OSError, TypeError, ValueError), path.open("rb") as file:
                if tree.has(json.loads(file.readline())):
                    yield path
