"""Turns each expression into a closure that evaluates it.

A run evaluates the same trees for every call in every configuration, and reading a tree takes as
long as the work that it stands for. So each is read once. The closures hold nothing but syntax.
"""

import ast
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from model.compiler import ir
from model.compiler.constants import refuse_iterator
from model.compiler.expressions import WORDS, Expressions, Scope
from model.compiler.iteration import Visit
from model.compiler.syntax import place_of, refuse
from model.compiler.values import (
    Cell,
    Ref,
    Stream,
    Symbol,
    Unusable,
    as_bool,
    from_bool,
    is_static,
    usable,
)

Value = Callable[[Expressions, Scope], Any]
Test = Callable[[Expressions, Scope], ir.Expr]

_PLAIN = frozenset({Ref, Symbol, bool, int})


@functools.cache
def value_of(node: ast.expr) -> Value:
    """The closure for an expression's value. What it cannot translate fails only if reached."""
    match node:
        case ast.Constant(value=constant):
            return lambda run, scope: constant
        case ast.Name():
            return _name(node)
        case ast.Attribute():
            return _attribute(node)
        case ast.Subscript():
            return _subscript(node)
        case ast.Call():
            return _call(node)
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            test = test_of(node)
            return lambda run, scope: from_bool(test(run, scope))
        case ast.BoolOp():
            return _short_circuit(isinstance(node.op, ast.And), node.values)
    evaluate, place = _compound(node), place_of(node)

    def placed(run: Expressions, scope: Scope) -> Any:
        run.place = place or run.place
        return evaluate(run, scope)

    return placed


def _compound(node: ast.expr) -> Value:
    match node:
        case ast.GeneratorExp():
            return _comprehension(node)
        case ast.ListComp():
            stream = _comprehension(node)
            return lambda run, scope: run.collect(stream(run, scope))
        case ast.BinOp(op=op):
            left, right = value_of(node.left), value_of(node.right)
            return lambda run, scope: run.binary(op, left(run, scope), right(run, scope))
        case ast.UnaryOp(op=ast.USub()):
            operand = value_of(node.operand)
            return lambda run, scope: run.negative(operand(run, scope))
        case ast.Tuple():
            items = _values(node.elts)
            return lambda run, scope: tuple(items(run, scope))
        case ast.List():
            return _values(node.elts)
        case ast.IfExp():
            fork, then, otherwise = fork_of(node.test), value_of(node.body), value_of(node.orelse)
            return lambda run, scope: run.branch(
                fork(run, scope), lambda: then(run, scope), lambda: otherwise(run, scope)
            )

    def rarer(run: Expressions, scope: Scope) -> Any:
        if isinstance(node, ast.Slice):
            parts = (node.lower, node.upper, node.step)
            if is_static(bounds := [part and value_of(part)(run, scope) for part in parts]):
                return slice(*bounds)
        raise refuse(node)

    return rarer


@functools.cache
def test_of(node: ast.expr) -> Test:
    """The closure for an expression's truth, in which `and` and `or` may mix types."""
    match node:
        case ast.BoolOp():
            return _tests(isinstance(node.op, ast.And), node.values)
        case ast.UnaryOp(op=ast.Not()):
            operand = test_of(node.operand)
            return lambda run, scope: ir.not_(operand(run, scope))
        case ast.Compare():
            return _compare(node)
    value = value_of(node)
    return lambda run, scope: as_bool(found := value(run, scope)) or run.truth(found)


def fork_of(node: ast.expr) -> Test:
    """The closure for the test of an `if`, which also marks its branches as goals of the tours."""
    test = test_of(node)

    def fork(run: Expressions, scope: Scope) -> ir.Expr:
        holds = test(run, scope)
        if run.marks:
            here = ir.all_of(run.world.path)
            run.marks.branch(scope.function.python, node, here, run.world.decide(holds))
        return holds

    return fork


def _name(node: ast.Name) -> Value:
    name, place = node.id, place_of(node)

    def read(run: Expressions, scope: Scope) -> Any:
        if name in scope.names:
            found = scope.names[name]
            if type(found) not in _PLAIN:
                run.place = place or run.place
                refuse_iterator(name, usable(found))
            return found
        if name in scope.function.outer:
            return scope.function.outer[name]
        run.place = place or run.place
        return run.outer(name, scope.function)

    return read


def _attribute(node: ast.Attribute) -> Value:
    value, name, place = value_of(node.value), node.attr, place_of(node)

    def read(run: Expressions, scope: Scope) -> Any:
        owner = value(run, scope)
        if type(owner) is Ref and (part := owner.parts.get(name)):
            return run.load(part) if type(part) is Cell else part
        run.place = place or run.place
        return run.attribute(owner, name)

    return read


def _subscript(node: ast.Subscript) -> Value:
    value, key, place = value_of(node.value), value_of(node.slice), place_of(node)

    def read(run: Expressions, scope: Scope) -> Any:
        owner, index = value(run, scope), key(run, scope)
        if type(owner) is Ref and type(index) is int and (part := owner.parts.get(index)):
            return run.load(part) if type(part) is Cell else part
        run.place = place or run.place
        run.unread.pop(id(owner), None)
        return run.item(owner, index)

    return read


def _values(nodes: list[ast.expr]) -> Callable[[Expressions, Scope], list[Any]]:
    parts = [
        (value_of(node.value), True) if isinstance(node, ast.Starred) else (value_of(node), False)
        for node in nodes
    ]

    def evaluate(run: Expressions, scope: Scope) -> list[Any]:
        values = []
        for value, is_starred in parts:
            if is_starred:
                values += run.fixed(value(run, scope))
            else:
                values.append(value(run, scope))
        return values

    return evaluate


def _call(node: ast.Call) -> Value:
    callee, positional, place = value_of(node.func), _values(node.args), place_of(node)
    named = [(keyword.arg, value_of(keyword.value)) for keyword in node.keywords]

    def call(run: Expressions, scope: Scope) -> Any:
        function = callee(run, scope)
        run.place = place or run.place
        if type(function) is FunctionType and function in WORDS:
            return run.word(function, node, scope)
        arguments, keywords = positional(run, scope), {}
        for name, value in named:
            if name is None:
                raise refuse(node)
            keywords[name] = value(run, scope)
        run.place = place or run.place
        if type(function) is FunctionType:
            return run.call(function, arguments, keywords)
        if type(function) is MethodType:
            return run.call(function.__func__, [function.__self__, *arguments], keywords)
        return run.builtin(node, usable(function), arguments, keywords)

    return call


def _tests(is_and: bool, nodes: list[ast.expr]) -> Test:
    if len(nodes) == 1:
        return test_of(nodes[0])
    head, rest = test_of(nodes[0]), _tests(is_and, nodes[1:])

    def test(run: Expressions, scope: Scope) -> ir.Expr:
        first = head(run, scope)
        if first.op == "bool":
            return rest(run, scope) if (first is ir.TRUE) is is_and else first
        goes_on = first if is_and else ir.not_(first)
        return run.truth(run.branch(goes_on, lambda: from_bool(rest(run, scope)), None, not is_and))

    return test


def _short_circuit(is_and: bool, nodes: list[ast.expr]) -> Value:
    if len(nodes) == 1:
        return value_of(nodes[0])
    head, rest, place = value_of(nodes[0]), _short_circuit(is_and, nodes[1:]), place_of(nodes[0])

    def evaluate(run: Expressions, scope: Scope) -> Any:
        first = head(run, scope)
        if type(first) is bool:
            return rest(run, scope) if first is is_and else first
        if holds := as_bool(first):
            first = not is_and
        else:
            run.place = place or run.place
            holds = run.truth(first)
        goes_on = holds if is_and else ir.not_(holds)
        return run.branch(goes_on, lambda: rest(run, scope), None, first)

    return evaluate


def _compare(node: ast.Compare) -> Test:
    first, place = value_of(node.left), place_of(node)
    links = list(zip(node.ops, map(value_of, node.comparators), strict=True))

    def chain(run: Expressions, scope: Scope, link: int = 0, left: Any = None) -> ir.Expr:
        op, value = links[link]
        left, right = left if link else first(run, scope), value(run, scope)
        run.place = place or run.place
        holds = run.compare(op, left, right)
        if link + 1 == len(links):
            return holds
        rest = functools.partial(chain, run, scope, link + 1, right)
        return run.truth(run.branch(holds, lambda: from_bool(rest()), None, False))

    return chain


def _comprehension(node: ast.GeneratorExp | ast.ListComp) -> Value:
    element = value_of(node.elt)
    clauses = [
        (each.target, value_of(each.iter), _tests(True, each.ifs) if each.ifs else None)
        for each in node.generators
    ]

    later = {
        name.id: Unusable(f"{name.id} is read before it is assigned")
        for each in node.generators[1:]
        for name in ast.walk(each.target)
        if isinstance(name, ast.Name)
    }

    def bind(run: Expressions, target: ast.expr, item: Any, names: dict[str, Any]) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = item
        elif isinstance(target, ast.Tuple | ast.List):
            for pair in run.unpack(target, item):
                bind(run, *pair, names)
        else:
            raise refuse(target)

    def loop(run: Expressions, depth: int, items: Any, outer: Scope, visit: Visit) -> None:
        pattern, _, passes = clauses[depth]

        def turn(item: Any) -> None:
            inner = Scope(outer.function, outer.names | ({} if depth else later))
            bind(run, pattern, item, inner.names)
            if passes:
                run.branch(passes(run, inner), lambda: body(inner))
            else:
                body(inner)

        def body(inner: Scope) -> None:
            if depth + 1 == len(clauses):
                visit(element(run, inner))
            else:
                loop(run, depth + 1, clauses[depth + 1][1](run, inner), inner, visit)

        run.each(items, turn)

    # Python evaluates the first iterable at once, and the rest on demand.
    first = clauses[0][1]
    return lambda run, scope: Stream(functools.partial(loop, run, 0, first(run, scope), scope))
