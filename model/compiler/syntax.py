"""Finds the syntax tree of a function, and answers questions about trees."""

import ast
import functools
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType

from model.errors import SpecError


class Sources:
    def __init__(self) -> None:
        self._files: dict[str, dict[int, ast.FunctionDef]] = {}

    def definition(self, function: FunctionType) -> ast.FunctionDef:
        code = function.__code__
        if code.co_filename not in self._files and Path(code.co_filename).is_file():
            self._files[code.co_filename] = _definitions(Path(code.co_filename).read_bytes())
        node = self._files.get(code.co_filename, {}).get(code.co_firstlineno)
        if node is None or node.name != code.co_name:
            raise SpecError(f"cannot translate {function.__name__}: write it with `def` in a file")
        return node


@functools.lru_cache(maxsize=256)
def _definitions(source: bytes) -> dict[int, ast.FunctionDef]:
    """By first line, which is that of a function's first decorator."""
    return {
        min([node.lineno, *(each.lineno for each in node.decorator_list)]): node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef)
    }


def _names(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    """A comprehension's own variables are no names of the function."""
    found: set[str] = set()
    for node in nodes:
        inner = _names(ast.iter_child_nodes(node), use)
        if isinstance(node, ast.GeneratorExp | ast.ListComp):
            inner -= _names((clause.target for clause in node.generators), ast.Store)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, use):
            inner.add(node.id)
        found |= inner
    return found


@functools.lru_cache(maxsize=1024)
def late_reads(loop: ast.For) -> list[str]:
    """The names that a loop may change between one item of its generator and the next."""
    generators = [node for node in ast.walk(loop.iter) if isinstance(node, ast.GeneratorExp)]
    if not generators:
        return []
    return sorted(_names(generators, ast.Load) & _names([loop.target, *loop.body], ast.Store))
