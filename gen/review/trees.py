"""A vLLM source tree, known by the content of its modules. Nothing here writes to one."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from model.lang.errors import UsageError

Sources = dict[str, str | None]  # module: its digest, or None if the tree has no such module
_BUILT = "vllm._version"  # An installed copy has it and a clone does not.
_VERSION = re.compile(r"""^__version__ = .*['"](.+)['"]""", re.MULTILINE)


@dataclass(frozen=True)
class Tree:
    folder: Path  # has the package `vllm`
    modules: Mapping[str, str]
    version: str | None = None  # if it has been built

    def sources(self, modules: Iterable[str]) -> Sources:
        return {name: self.modules.get(name) for name in sorted(modules)}

    def source(self, module: str) -> bytes:
        path = self.folder.joinpath(*module.split("."))
        return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()

    def has(self, sources: Sources) -> bool:
        return self.sources(sources) == sources

    def changes_from(self, other: "Tree") -> list[str]:
        return sorted({name for name, _ in self.modules.items() ^ other.modules.items()})


def read(given: Path) -> Tree:
    """`given` is the repository's root, or the package in it."""
    try:
        folder = given.expanduser().resolve(strict=True)
        if not (folder / "vllm" / "__init__.py").is_file():
            if folder.name != "vllm" or not (folder / "__init__.py").is_file():
                raise UsageError(f"{given} is not a vLLM source tree: it has no vllm/__init__.py")
            folder = folder.parent
        files = (path for path in (folder / "vllm").rglob("*.py") if path.is_file())
        modules = {_module(path.relative_to(folder)): _digest(path) for path in files}
        built = (folder / "vllm" / "_version.py").read_bytes() if modules.pop(_BUILT, None) else b""
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    version = _VERSION.search(built.decode(errors="replace"))
    return Tree(folder, modules, version[1] if version else None)


def _module(path: Path) -> str:
    return ".".join(path.with_suffix("").parts).removesuffix(".__init__")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
