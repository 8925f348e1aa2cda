"""A vLLM source tree, known by the content of its files. Nothing here writes to one."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gen.review import statements
from model.lang.errors import UsageError

Sources = dict[str, str | None]  # as `Tree.source` gives them
_BUILT = "vllm._version"  # An installed copy has it and a clone does not.
_NOT_SOURCE = (".so", ".cubin", ".pyc", "")  # A build adds these. The last is a program's.
_VERSION = re.compile(r"""^__version__ = .*['"](.+)['"]""", re.MULTILINE)


@dataclass(frozen=True)
class Tree:
    folder: Path  # has the package `vllm`
    modules: Mapping[str, str]
    texts: Mapping[str, bytes]  # of the modules
    packages: frozenset[str]  # the modules that are folders
    data: Mapping[str, str]  # each other file's path: its digest
    version: str | None = None  # if it has been built

    def sources(self, modules: Iterable[str]) -> Sources:
        return {name: self.source(name) for name in sorted(modules)}

    def source(self, name: str) -> str | None:
        """By a module's name, a data file's path, or PATH#TEXT for whether a module has that."""
        path, mark, text = name.partition("#")
        if not (mark and path.endswith(".py")):
            return self.modules.get(name) or self.data.get(name)
        found = self.texts.get(path.removesuffix(".py").replace("/", ".").removesuffix(".__init__"))
        return "has it" if found is not None and text.encode() in found else None

    def parse(self, module: str) -> ast.Module:
        """A module that the tree does not have is empty."""
        package = module if module in self.packages else module.rpartition(".")[0]
        return statements.parse(self.texts.get(module, b""), package)

    def path(self, module: str) -> str:
        return module.replace(".", "/") + ("/__init__.py" if module in self.packages else ".py")

    def has(self, sources: Sources) -> bool:
        return self.sources(sources) == sources

    def changes_from(self, other: "Tree") -> list[str]:
        return sorted({name for name, _ in self.modules.items() ^ other.modules.items()})

    def data_changes_from(self, other: "Tree") -> list[str]:
        return sorted({path for path, _ in self.data.items() ^ other.data.items()})

    def with_word(self, word: str, modules: Iterable[str] | None = None) -> list[str]:
        """The modules that have it anywhere, even in a comment."""
        text, whole = word.encode(), re.compile(rf"\b{re.escape(word)}\b".encode())
        texts = ((name, self.texts.get(name, b"")) for name in modules or self.texts)
        return [name for name, source in texts if text in source and whole.search(source)]


def read(given: Path) -> Tree:
    """`given` is the repository's root, or the package in it."""
    try:
        folder = _root(given)
        texts, packages, data = {}, set(), {}
        for path in _files(folder / "vllm", ()):
            relative = path.relative_to(folder)
            if path.suffix == ".py":
                module = ".".join(relative.with_suffix("").parts).removesuffix(".__init__")
                if path.stem == "__init__":
                    packages.add(module)
                elif module in packages:
                    continue  # Python takes the package.
                texts[module] = path.read_bytes().replace(b"\r\n", b"\n")
            elif path.suffix not in _NOT_SOURCE:
                data[str(relative)] = _digest(path.read_bytes().replace(b"\r\n", b"\n"))
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    version = _VERSION.search(texts.pop(_BUILT, b"").decode(errors="replace"))
    modules = {name: _digest(text) for name, text in texts.items()}
    return Tree(folder, modules, texts, frozenset(packages), data, version[1] if version else None)


def _root(given: Path) -> Path:
    (path := given.expanduser().absolute()).stat()
    if (path / "vllm" / "__init__.py").is_file():
        return path.resolve()
    for package in (path, path.resolve()):  # Either may be the one with the name.
        if package.name == "vllm" and (package / "__init__.py").is_file():
            return package.parent.resolve()
    raise UsageError(f"{given} is not a vLLM source tree: it has no vllm/__init__.py")


def _files(folder: Path, around: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links as an import does, except into a folder that it is in already."""
    real = folder.resolve()
    if folder.name == "__pycache__" or any(each.is_relative_to(real) for each in around):
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from _files(path, (*around, real))
        elif path.is_file():
            yield path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
