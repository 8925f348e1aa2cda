"""Finds the statements of the base at which a run of the head can first take another course."""

import ast
import inspect
import types
from collections.abc import Iterable, Iterator
from typing import Any

from gen.review.probes import EVENTS, Event, fact, is_kernel
from gen.review.statements import Function

_PARTS = (ast.stmt, ast.ExceptHandler, ast.match_case)  # of a compound statement
_KIND = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Divergence:
    """Of one module. Until a run of the base gives one of the `facts`, the head's is the same."""

    def __init__(self, module: str, before: bytes | None, after: bytes | None) -> None:
        self.facts: set[int] = set()
        self.is_at_import = before is None or after is None  # Then every run may differ.
        self.nearby: set[int] = set()  # all the facts of the changed functions
        self.moved: dict[int, int] = {}  # what is unchanged: its first fact, and that on the head
        self._module = module
        try:
            self._compare_blocks(ast.parse(before or b""), ast.parse(after or b""), "body", False)
        except (SyntaxError, ValueError):
            self.is_at_import = True

    def _compare_blocks(self, parent: Any, other: Any, field: str, in_function: bool) -> None:
        old, new = (_without_text(getattr(each, field)) for each in (parent, other))
        if len(old) == len(new):
            for was, now in zip(old, new, strict=True):
                if not self._descend(was, now, in_function):
                    self._diverge(in_function, parent if _is_clause(was) else was)
            return
        same = 0
        while same < min(len(old), len(new)) and self._descend(old[same], new[same], in_function):
            same += 1
        if old and not _is_clause(old[0]):  # What is added at the end comes after the last.
            self._diverge(in_function, old[min(same, len(old) - 1)])
        else:
            self._diverge(in_function, parent)

    def _descend(self, was: Any, now: Any, in_function: bool) -> bool:
        """Compare their blocks, if all else is the same."""
        if type(was) is not type(now):
            return False
        # A change to an inner scope can give its names other meanings anywhere in it.
        is_whole = is_kernel(was) or (in_function and isinstance(was, Function | ast.ClassDef))
        blocks = [] if is_whole else [f for f in was._fields if _has_parts(f, was, now)]
        ours, theirs = (_header(each, blocks) for each in (was, now))
        if [*map(_shown, ours)] != [*map(_shown, theirs)]:
            return False
        pairs = [(was, now), *zip(_nodes(ours), _nodes(theirs), strict=True)]
        self.moved.update((self._fact(a), self._fact(b)) for a, b in pairs if _has_facts(a))
        count, is_function = len(self.facts), isinstance(was, Function)
        for field in blocks:
            self._compare_blocks(was, now, field, in_function or is_function)
        if is_function and len(self.facts) > count:
            self._compare_scopes(was, now)
            firsts = (self._fact(each) for each in ast.walk(was) if _has_facts(each))
            self.nearby.update(first + event for first in firsts for event in range(EVENTS))
        return True

    def _compare_scopes(self, was: Any, now: Any) -> None:
        """A `yield`, or an assignment that makes a name local, counts even where it never runs."""
        old, new = _compiled(was), _compiled(now)
        self.is_at_import |= bool((old.co_flags ^ new.co_flags) & _KIND)
        rebound = {*old.co_varnames, *old.co_cellvars} ^ {*new.co_varnames, *new.co_cellvars}
        if rebound & _names(was) & _names(now) or _globals(was) != _globals(now):
            self.facts.add(self._fact(was) + Event.ENTERED)

    def _diverge(self, in_function: bool, at: ast.AST) -> None:
        """Just before a statement, or for one that has no statements yet, as it is entered."""
        if in_function:
            self.facts.update(self._fact(at) + each for each in (Event.RAN, Event.ENTERED))
        else:
            self.is_at_import = True

    def _fact(self, node: ast.AST) -> int:
        return fact(self._module, node, 0)


def _without_text(block: list[Any]) -> list[Any]:
    return [
        each
        for each in block
        if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
    ]


def _is_clause(node: ast.AST) -> bool:
    """A handler's or a case's own line can run with no fact to show it."""
    return not isinstance(node, ast.stmt)


def _has_parts(field: str, *nodes: ast.AST) -> bool:
    values = (getattr(each, field) for each in nodes)
    return any(isinstance(each, list) and each and isinstance(each[0], _PARTS) for each in values)


def _has_facts(node: ast.AST) -> bool:
    return hasattr(node, "lineno") or isinstance(node, ast.match_case)


def _header(node: ast.AST, blocks: list[str]) -> list[Any]:
    """Its other fields' values, with each list after its length."""
    values = (getattr(node, field) for field in node._fields if field not in blocks)
    return [v for each in values for v in ([len(each), *each] if type(each) is list else [each])]


def _shown(value: object) -> str:
    return ast.dump(value) if isinstance(value, ast.AST) else repr(value)


def _nodes(values: Iterable[object]) -> Iterator[ast.AST]:
    return (node for each in values if isinstance(each, ast.AST) for node in ast.walk(each))


def _names(function: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}


def _globals(function: ast.AST) -> set[str]:
    return {name for e in ast.walk(function) if isinstance(e, ast.Global) for name in e.names}


def _compiled(function: Any) -> types.CodeType:
    module = compile(ast.Module([function], []), "", "exec", dont_inherit=True)
    codes = (each for each in module.co_consts if isinstance(each, types.CodeType))
    return [*codes][-1]  # A default's or a decorator's lambda comes before it.
