"""Finds the syntax tree of a function, and answers questions about trees."""

import ast
import functools
import inspect
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from model.compiler.values import Keywords
from model.lang import imports
from model.lang.errors import SpecError, is_spec_file

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Function:
    """What is the same at every call of a function."""

    def __init__(self, python: FunctionType, definition: ast.FunctionDef) -> None:
        self.python, self.definition = python, definition
        self.outer: dict[str, Any] = {}  # the constants that it has read from outside itself
        code = python.__code__
        is_special = code.co_kwonlyargcount or code.co_flags & _STARRED
        self._positional = None if is_special else code.co_varnames[: code.co_argcount]

    def bind(self, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        if (positional := self._positional) and len(arguments) <= len(positional):
            names = {positional[i]: argument for i, argument in enumerate(arguments)}
            left, defaults = positional[len(arguments) :], self.python.__defaults__ or ()
            if not keywords and len(left) <= len(defaults):
                return (
                    names | dict(zip(left[::-1], defaults[::-1], strict=False)) if left else names
                )
            if keywords.keys() == set(left) and not self.python.__code__.co_posonlyargcount:
                return names | keywords
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise SpecError(f"cannot call {self.python.__name__.rstrip('_')}: {error}") from None
        bound.apply_defaults()
        rest = inspect.Parameter.VAR_KEYWORD
        return {
            name: Keywords(value) if self._signature.parameters[name].kind is rest else value
            for name, value in bound.arguments.items()
        }

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        """Of the code, whatever a decorator has claimed in `__signature__` or `__wrapped__`."""
        python = self.python
        bare = FunctionType(python.__code__, {}, None, python.__defaults__, python.__closure__)
        bare.__kwdefaults__ = python.__kwdefaults__
        return inspect.signature(bare)


def function_of(python: Any) -> Function:
    if type(python) is not FunctionType:
        raise SpecError(f"cannot translate {python!r}: write it with `def` in a file")
    nodes = [each for each in definitions_of(python.__code__) if isinstance(each, ast.FunctionDef)]
    if not nodes:
        raise SpecError(f"cannot translate {python.__name__}: write it with `def` in a file")
    if node := _unsupported(nodes[0]):
        raise refuse(node)
    return Function(python, nodes[0])


def refuse(node: ast.AST) -> SpecError:
    source = ast.unparse(node).splitlines()[0]
    problem = f"cannot translate `{source}`; docs/writing-a-spec.md lists what a spec can use"
    return SpecError(problem, place_of(node))


@functools.lru_cache(maxsize=4096)
def _unsupported(definition: ast.FunctionDef) -> ast.AST | None:
    """What changes the meaning of a whole function, even where it is never reached."""
    waiting: list[ast.AST] = definition.body[::-1]  # type: ignore[assignment]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal | ast.NamedExpr):
            if not isinstance(node, ast.NamedExpr) or _is_read_apart(node, definition):
                return node
        elif isinstance(node, ast.FunctionDef) and node.decorator_list:
            return node.decorator_list[0]  # A declaration that was indented too far.
        if not isinstance(node, ast.FunctionDef | ast.Lambda):
            waiting += ast.iter_child_nodes(node)
    return None


def _is_read_apart(node: ast.NamedExpr, definition: ast.FunctionDef) -> bool:
    """Whether another statement reads what `:=` binds. In `say` it would go unnoticed."""
    statements = (each for each in ast.walk(definition) if isinstance(each, ast.Expr))
    own = next((set(ast.walk(each)) for each in statements if node in ast.walk(each)), set())
    names = (each for each in ast.walk(definition) if isinstance(each, ast.Name))
    return any(each.id == node.target.id and each not in own for each in names)


def definitions_of(code: CodeType) -> list[ast.AST]:
    """The `def` that has this code, or each `lambda` on its line."""
    file = code.co_filename
    return _definitions(file, imports.text_of(file)).get((code.co_firstlineno, code.co_name), [])


@functools.lru_cache(maxsize=256)
def _definitions(file: str, source: bytes) -> dict[tuple[int, str], list[ast.AST]]:
    """A file's functions by their name and first line, which is that of the first decorator."""
    found: dict[tuple[int, str], list[ast.AST]] = {}
    for node in ast.walk(ast.parse(source)):
        if is_spec_file(file) and isinstance(node, ast.expr | ast.stmt):
            vars(node)["place"] = f"{file}:{node.lineno}"
        if isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found[line, node.name] = [node]
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
    return found


def place_of(node: ast.AST) -> str | None:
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


def names_read(definition: ast.FunctionDef) -> set[str]:
    return _names(definition.body, ast.Load)


def late_reads(loop: ast.For) -> list[str]:
    """The names that a loop may change between one item of its generator and the next."""
    generators = [node for node in ast.walk(loop.iter) if isinstance(node, ast.GeneratorExp)]
    if not generators:
        return []
    return sorted(_names(generators, ast.Load) & _names([loop.target, *loop.body], ast.Store))
