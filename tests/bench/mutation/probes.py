"""Records which mutants would make a difference to a test. No other test can catch them."""

import ast
import copy
import importlib
import itertools
from collections import deque
from collections.abc import Callable
from enum import Enum

from tests.bench.mutation import operators, overlay
from tests.bench.mutation.mutants import Mutant

# If one of these leaves a table's length as it was, it has done nothing.
_RESIZING = {"add", "clear", "difference_update", "discard", "extend", "pop", "update"}
_PURE = {"all", "any", "bool", "cdiv", "int", "len", "max", "min", "round_down", "sum"}


def install(pool: list[Mutant]) -> set[str]:
    """From now on, the set gets each mutant whose statement starts, unless that changes nothing."""
    reached: set[str] = set()

    def compare(mutant: str, before: object, after: object) -> None:
        if before != after:
            reached.add(mutant)

    for (module, owner, original), group in itertools.groupby(
        pool, lambda mutant: (mutant.module, mutant.owner, mutant.function)
    ):
        function = copy.deepcopy(original)
        places = operators.places(function)
        for mutant in group:
            block, statement = places[mutant.site.statement]
            index, state = block.index(statement), _state_of(statement)
            if mutant.site.operator == "drop" and state:
                lines = f"_kvspec_compare({mutant.id!r}, _kvspec_before, {state})"
                block[index : index + 1] = [
                    _at(statement, f"_kvspec_before = {state}"),
                    statement,
                    _at(statement, lines),
                ]
            else:
                block.insert(index, _at(statement, f"_kvspec_reach({mutant.id!r})"))
        vars(importlib.import_module(module)).update(
            _kvspec_reach=reached.add, _kvspec_compare=compare, _kvspec_state=_state
        )
        overlay.install(module, owner, function)
    return reached


def _at(statement: ast.stmt, source: str) -> ast.stmt:
    (parsed,) = ast.parse(source).body
    return ast.increment_lineno(parsed, statement.lineno - 1)


def _state_of(statement: ast.stmt) -> str | None:
    """An expression for all that the statement can change, if there is a simple one."""
    match statement:
        case ast.Assign([target], value) | ast.AugAssign(target, _, value):
            parts, method = [target, value], None
        case ast.Expr(ast.Call(ast.Attribute(target, method), arguments, [])) if (
            method in _RESIZING
        ):
            parts = [target, *arguments]
        case _:
            return None
    if isinstance(target, ast.Name | ast.Attribute) and all(map(_is_pure, parts)):
        return f"_kvspec_state(lambda: {ast.unparse(target)}, {method!r})"
    return None


def _is_pure(tree: ast.expr) -> bool:
    return not any(
        isinstance(node, ast.NamedExpr)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) not in _PURE)
        for node in ast.walk(tree)
    )


def _state(read: Callable[[], object], method: str | None) -> object:
    """What equals an earlier result only if nothing has changed since."""
    try:
        value = read()
    except (AttributeError, NameError):
        return object()
    if isinstance(value, set | list | deque | dict) and method:
        return object() if isinstance(value, dict) and method == "update" else len(value)
    is_plain = value is None or isinstance(value, int | float | str | Enum)
    return (type(value), value) if is_plain else object()
