"""Finds the syntax tree of a function, and answers questions about trees."""

import ast
import functools
import inspect
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType
from typing import Any

from model.lang.errors import SpecError, is_spec_file

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Function:
    """What is the same at every call of a function."""

    def __init__(self, python: FunctionType, definition: ast.FunctionDef) -> None:
        self.python, self.definition = python, definition
        self.outer: dict[str, Any] = {}  # the constants that it has read from outside itself
        code = python.__code__
        is_special = code.co_posonlyargcount or code.co_kwonlyargcount or code.co_flags & _STARRED
        self._positional = None if is_special else code.co_varnames[: code.co_argcount]

    def bind(self, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        if (positional := self._positional) and len(arguments) <= len(positional):
            names = {positional[i]: argument for i, argument in enumerate(arguments)}
            left, defaults = positional[len(arguments) :], self.python.__defaults__ or ()
            if not keywords and len(left) <= len(defaults):
                return (
                    names | dict(zip(left[::-1], defaults[::-1], strict=False)) if left else names
                )
            if keywords.keys() == set(left):
                return names | keywords
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise SpecError(f"cannot call {self.python.__name__.rstrip('_')}: {error}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.python, follow_wrapped=False)


class Sources:
    def __init__(self) -> None:
        self._files: dict[str, dict[int, ast.FunctionDef]] = {}
        self._functions: dict[FunctionType, Function] = {}

    def function(self, python: FunctionType) -> Function:
        if python not in self._functions:
            self._functions[python] = Function(python, self.definition(python))
        return self._functions[python]

    def definition(self, function: FunctionType) -> ast.FunctionDef:
        code = function.__code__
        if code.co_filename not in self._files and Path(code.co_filename).is_file():
            self._files[code.co_filename] = _definitions(
                code.co_filename, Path(code.co_filename).read_bytes()
            )
        node = self._files.get(code.co_filename, {}).get(code.co_firstlineno)
        if node is None or node.name != code.co_name:
            raise SpecError(f"cannot translate {function.__name__}: write it with `def` in a file")
        return node


@functools.lru_cache(maxsize=256)
def _definitions(file: str, source: bytes) -> dict[int, ast.FunctionDef]:
    """A file's functions by their first line, which is that of the first decorator."""
    nodes = list(ast.walk(ast.parse(source)))
    for node in nodes if is_spec_file(file) else ():
        if isinstance(node, ast.expr | ast.stmt):
            vars(node)["place"] = f"{file}:{node.lineno}"
    return {
        min([node.lineno, *(each.lineno for each in node.decorator_list)]): node
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }


def place_of(node: ast.expr | ast.stmt) -> str | None:
    """`file:line`, if it is a spec's own code."""
    return vars(node).get("place")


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
def inner_calls(call: ast.Call) -> list[ast.Call]:
    return [node for node in ast.walk(call) if isinstance(node, ast.Call) and node is not call]


def late_reads(loop: ast.For) -> list[str]:
    """The names that a loop may change between one item of its generator and the next."""
    generators = [node for node in ast.walk(loop.iter) if isinstance(node, ast.GeneratorExp)]
    if not generators:
        return []
    return sorted(_names(generators, ast.Load) & _names([loop.target, *loop.body], ast.Store))
