"""Reads from a function's source the orders in which it can make certain calls.

Conditions are not evaluated, so each branch counts. Helpers in the same file are read as if they
were written out, and a local name for an attribute as that attribute. So the result is the same
after a local is renamed, branches are swapped or a helper is extracted.
"""

import ast
import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Order = tuple[str, ...]
# By position or keyword: a literal's text, an attribute's last name, or "" for any other value.
Arguments = dict[int | str, str]
# Given a call's dotted name and its arguments, its name in an order, if it counts.
Watch = Callable[[str, Arguments], str | None]
# The calls so far, and the statement that has cut the block short, if one has.
_Paths = set[tuple[Order, type[ast.stmt] | None]]
_NOTHING: _Paths = {((), None)}


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.functions: dict[str, ast.FunctionDef] = {}  # "name" or "Class.name"
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef):
                self.functions[node.name] = node
            elif isinstance(node, ast.ClassDef):
                methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
                self.functions |= {f"{node.name}.{each.name}": each for each in methods}

    def orders(self, function: str, watch: Watch) -> set[Order]:
        """Over the paths that do not raise. A loop turns once, or not at all.

        A handler runs in place of its `try` block.
        The end of a `with` block is its call's name after a slash.
        """
        return {order for order, _ in _Function(self, watch, (function,), {}).paths()}


@dataclass
class _Function:
    source: Source
    watch: Watch
    stack: tuple[str, ...]  # its callers' names, and then its own
    aliases: dict[str, str]  # what each local name stands for

    def paths(self) -> _Paths:
        found = self._in_turn(self.source.functions[self.stack[-1]].body)
        return {(order, None) for order, end in found if end is not ast.Raise}

    def _call(self, node: ast.Call) -> _Paths:
        called = self._dotted(node.func)
        arguments: Arguments = {at: self._described(each) for at, each in enumerate(node.args)}
        for keyword in node.keywords:
            arguments[keyword.arg or "**"] = self._described(keyword.value)
        if event := self.watch(called, arguments):
            return {((event,), None)}
        name = called.replace("self.", f"{self.stack[-1].rpartition('.')[0]}.", 1)
        if name not in self.source.functions or name in self.stack:
            return _NOTHING
        parameters = [a.arg for a in self.source.functions[name].args.args if a.arg != "self"]
        given = dict(zip(parameters, node.args, strict=False))
        given |= {each.arg: each.value for each in node.keywords if each.arg}
        aliases = {
            parameter: self._dotted(value) or parameter for parameter, value in given.items()
        }
        return _Function(self.source, self.watch, (*self.stack, name), aliases).paths() or _NOTHING

    def _in_turn(self, nodes: Iterable[ast.AST]) -> _Paths:
        return functools.reduce(_then, map(self._paths, nodes), _NOTHING)

    def _paths(self, node: ast.AST) -> _Paths:
        match node:
            case ast.If(test, body, other):
                return _then(self._paths(test), self._in_turn(body) | self._in_turn(other))
            case ast.IfExp(test, body, other):
                return _then(self._paths(test), self._paths(body) | self._paths(other))
            case ast.BoolOp(_, [first, *rest]):
                return _then(self._paths(first), self._in_turn(rest) | _NOTHING)
            case ast.Match(subject, cases):
                bodies = [self._in_turn(case.body) for case in cases]
                return _then(self._paths(subject), _NOTHING.union(*bodies))
            case ast.For(_, head, body) | ast.While(head, body):
                before, turn = self._paths(head), self._in_turn(body)
                ended = {(o, None if end in (ast.Break, ast.Continue) else end) for o, end in turn}
                return _then(before, ended | _NOTHING)
            case ast.Try(body, handlers, other, final):
                handled = [self._in_turn(each.body) for each in handlers]
                tried = self._in_turn([*body, *other]).union(*handled)
                cleanups = self._in_turn(final)
                return {(a + b, last or end) for a, end in tried for b, last in cleanups}
            case ast.With(items, body):
                entered, inside = self._in_turn(items), self._in_turn(body)
                exits = {order: tuple(f"/{call}" for call in order[::-1]) for order, _ in entered}
                return {(a + b + exits[a], end) for a in exits for b, end in inside}
            case ast.Raise(ast.Name("SystemExit")):  # The busy loop ends so.
                return {((), ast.Return)}
            case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
                return _then(self._in_turn(ast.iter_child_nodes(node)), {((), type(node))})
            case (
                ast.Assign([ast.Name(name)], value)
                | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
                | ast.NamedExpr(ast.Name(name), value)
            ):
                paths = self._paths(value)
                self.aliases[name] = self._dotted(value) or name
                return paths
            case ast.Call():
                return _then(self._in_turn(ast.iter_child_nodes(node)), self._call(node))
            case ast.FunctionDef() | ast.Lambda():
                return _NOTHING
        return self._in_turn(ast.iter_child_nodes(node))

    def _described(self, node: ast.expr) -> str:
        with contextlib.suppress(ValueError, TypeError):
            return repr(ast.literal_eval(node))
        owner, _, attribute = self._dotted(node).rpartition(".")
        return attribute if owner else ""

    def _dotted(self, node: ast.expr) -> str:
        """As in "self.runner.connector" or "get_group().rank". Empty for other expressions."""
        match node:
            case ast.Name(name):
                return self.aliases.get(name, name)
            case ast.Attribute(value, attribute):
                return f"{self._dotted(value)}.{attribute}"
            case ast.Call(function, [], []):
                return f"{self._dotted(function)}()"
        return ""


def _then(first: _Paths, second: _Paths) -> _Paths:
    ended = {path for path in first if path[1]}
    return ended | {(a + b, end) for a, stop in first if not stop for b, end in second}
