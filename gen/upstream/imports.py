"""Finds the files of `gen` that some of its modules need, without importing any."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

from gen.run.workspace import ROOT

_GEN = ROOT / "gen"


def needed_by(modules: Iterable[str]) -> list[Path]:
    found: set[Path] = set()
    pending = [path for name in modules for path in _files_of(name)]
    while pending:
        if (path := pending.pop()) not in found:
            found.add(path)
            if path.suffix == ".py":
                nodes = list(ast.walk(ast.parse(path.read_bytes())))
                pending += [each for name in _imported(nodes) for each in _files_of(name)]
                pending += _named(path, nodes)
    return sorted(found)


def packages_in(sources: Iterable[str]) -> set[str]:
    """The top-level packages that these modules import."""
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    return {name.partition(".")[0] for name in _imported(nodes)}


def _files_of(module: str) -> Iterator[Path]:
    """The files of a module and of its packages. The last part may be a name inside a module."""
    parts = module.split(".")
    for count in range(1, len(parts) + 1 if parts[0] == _GEN.name else 0):
        stem = ROOT.joinpath(*parts[:count])
        yield from filter(Path.is_file, [stem / "__init__.py", stem.with_suffix(".py")])


def _imported(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def _named(path: Path, nodes: list[ast.AST]) -> list[Path]:
    """The siblings and data files that a module names, if it uses `__package__` or `__file__`.

    A connector's own folder may also name a module in full, for vLLM to import.
    """
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    found: list[Path] = []
    if path.parent.parent == _GEN / "rig" / "adapters":
        found += [p for each in texts if isinstance(each, str) for p in _files_of(each)]
    if "__package__" in names:
        found += [each for each in path.parent.glob("*.py") if each.stem in texts]
    if "__file__" in names:
        folders = [each for each in path.parents if each.is_relative_to(_GEN)]
        found += [p for each in folders for p in each.iterdir() if p.name in texts and p.is_file()]
    return found
