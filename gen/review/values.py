"""Follows a changed literal to where it is used. That it was read does not show that it mattered.

It is followed by name, through assignments, arithmetic, containers and calls. All that reads it
must run. As a default it must be taken, and as a bound it must be met. Only text may go into a
function that is not followed, where a number may be a timeout and a flag may drop a wait.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from gen.review import conditions, probes
from gen.review.needs import Need, Unit, Version
from gen.review.probes import Event
from gen.review.statements import Function, Statement

# The statements that may mean a name of a module, or of its class if one is given.
Users = Callable[[Version, str, str], Iterable[tuple[Version, Statement]]]
# The modules of a module's package that have a word, and that module.
Beside = Callable[[Version, str], Iterable[Version]]

_CARRIERS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.IfExp, ast.Starred, ast.Await)
_CONTAINERS = (ast.Tuple, ast.List, ast.Set, ast.Dict, ast.ListComp, ast.SetComp, ast.DictComp)
_CONVERSIONS = {"int", "float", "bool", "round", "abs", "sum", "list", "tuple", "sorted", "iter"}
_STORES = {"append", "appendleft", "add", "put", "put_nowait", "extend", "update", "setdefault"}
_HARMLESS = {"sleep", "str", "repr", "format", "print", "len", "isinstance"}
_WAITS = {"wait", "poll", "select", "get"}  # with a timeout
_BOUND = re.compile("max|limit|capacity")
_A_BOUND = "is a bound, or goes into one, and nothing shows that a test met it"
_ONLY_READ = "has another value"


@dataclass(frozen=True)
class _Place:
    """An expression that has the changed value."""

    version: Version
    statement: Statement
    node: Any
    shift: int | None  # by how much it has grown, if it is a whole number and that is known
    kind: type = object  # of the literal

    def unmet(self, why: str) -> Need:
        return self.version.need(self.statement, Unit.VALUE, self.node, [], why)

    def taken(self) -> Need:
        why = "was never the value that was taken"
        need = self.version.need(self.statement, Unit.VALUE, self.node, [Event.GIVEN], why)
        return replace(need, subject=ast.unparse(self.node))


class Flow:
    def __init__(self, users: Users, beside: Beside) -> None:
        self._users, self._beside = users, beside
        self._seen: set[tuple[ast.AST, int | None, type]] = set()

    def needs(self, version: Version, was: Statement | None, now: Statement) -> Iterator[Need]:
        """`was` differs from `now` only in its literals or its default, if there is one."""
        old, new = (_literals(each) if each else [] for each in (was, now))
        if not new or len(old) != len(new):
            yield _Place(version, now, now.node, None).unmet(_ONLY_READ)
            return
        for before, after in zip(old, new, strict=True):
            a, b = ast.literal_eval(before), ast.literal_eval(after)
            if repr(a) == repr(b):
                continue
            shift = b - a if type(a) is type(b) is int else None
            place = _Place(version, now, after, shift, type(b))
            if now.is_default:
                yield place.taken()
                yield from self._of_local(place, now.tokens[0][1:])
            else:
                yield from self._follow(place)

    def _follow(self, at: _Place) -> Iterator[Need]:
        if (at.node, at.shift, at.kind) in self._seen:
            return
        self._seen.add((at.node, at.shift, at.kind))
        node, parents = at.node, _parents(at.statement)
        parent = parents.get(node, at.statement.node)
        onward = replace(at, node=parent, shift=None)
        match parent:
            case ast.Assign(targets):
                yield from (need for each in targets for need in self._stored(at, each))
            case ast.AnnAssign(target) | ast.AugAssign(target) | ast.NamedExpr(target):
                yield from self._stored(at, target)
            case ast.For(target) | ast.comprehension(target) if node is parent.iter:
                yield from self._stored(replace(at, shift=None), target)
            case ast.Return():
                name = at.statement.name
                yield from self._read(onward, name, ((at.version, s) for s in at.version.body))
                if at.kind in (int, float):
                    users = self._users(at.version, at.statement.owner, name)
                    yield from self._read(onward, name, users)
            case ast.Compare():
                yield from _compared(at, parent)
            case ast.Slice():
                yield at.unmet(_A_BOUND)
            case ast.Subscript(slice=index) if node is index and at.kind is int:
                yield at.unmet("is an index, and both may give the same item in every test")
            case ast.Dict(keys) if node in keys and isinstance(node, ast.Constant):
                yield at.unmet("is a key that something else may look for")
            case ast.keyword():
                yield from self._passed(at, parents.get(parent), parent.arg)
            case ast.Call(function) if node is not function:
                yield from self._passed(at, parent, None)
            case _ if isinstance(parent, _CARRIERS) and node is not getattr(parent, "test", None):
                yield from self._follow(onward)
            case _ if not at.statement.is_code:  # Such as in a table, whose rows may go unused.
                yield at.unmet(_ONLY_READ)
            case ast.Attribute(attr=name) if name in _STORES:
                pass
            case ast.Call() | ast.Attribute() | ast.GeneratorExp():
                yield from self._follow(onward)
            case _ if isinstance(parent, _CONTAINERS) or node is getattr(parent, "value", None):
                yield from self._follow(onward) if isinstance(parent, ast.expr) else ()

    def _passed(self, at: _Place, call: Any, keyword: str | None) -> Iterator[Need]:
        name, onward = probes.callee(call), replace(at, node=call, shift=None)
        if name in _WAITS and _is_interval(at, call, keyword):
            return
        if at.node in probes.candidates(call):
            yield at.taken()
            yield from self._follow(replace(onward, shift=at.shift))
        elif name in ("min", "max", "range") or _BOUND.search(keyword or ""):
            yield at.unmet(_A_BOUND)
        elif name in probes.LOOKUPS and isinstance(at.node, ast.Constant):
            yield at.unmet("is a key that may be missing either way")
        elif name in _CONVERSIONS or name in probes.LOOKUPS:
            yield from self._follow(onward)
        elif not at.statement.is_code:  # Such as a registration.
            yield at.unmet(_ONLY_READ)
        elif name in _STORES and isinstance(call.func, ast.Attribute):
            yield from self._stored(onward, call.func.value)
        else:
            yield from self._received(at, call, keyword)

    def _received(self, at: _Place, call: ast.Call, keyword: str | None) -> Iterator[Need]:
        name, is_followed = probes.callee(call), False
        for version in self._beside(at.version, name):
            for each in (each for each in version.body if not each.is_default):
                inside = replace(at, version=version, statement=each)
                is_callee = each.name == name or each.scope.endswith(f"{name}.__init__")
                if is_callee and isinstance(each.node, Function):
                    is_followed = True
                    own = [p.arg for p in each.node.args.args if p.arg not in ("self", "cls")]
                    by_place = dict(zip(call.args, own, strict=False))
                    yield from self._of_local(inside, keyword or by_place.get(at.node, ""))
                elif keyword and each.scope == f"{name}.{keyword}":  # a record's field
                    is_followed = True
                    yield from self._read(at, keyword, self._users(version, name, keyword))
        if not (is_followed or at.kind is str or name in _HARMLESS or at.statement.is_logged):
            yield at.unmet(f"goes into {name or 'a call'}, where nothing shows what it does")

    def _stored(self, at: _Place, target: ast.expr) -> Iterator[Need]:
        statement = at.statement
        match target:
            case ast.Tuple(parts) | ast.List(parts):
                values, changed = getattr(at.node, "elts", []), {node for node, *_ in self._seen}
                for number, each in enumerate(parts):
                    if len(values) != len(parts) or values[number] in changed:
                        yield from self._stored(replace(at, shift=None), each)
            case ast.Subscript(inner) | ast.Starred(inner):
                yield from self._stored(replace(at, shift=None), inner)
            case ast.Name(name) if statement.is_code:
                yield from self._of_local(at, name)
            case ast.Name(name) | ast.Attribute(attr=name):
                owner = statement.owner or ("?" if isinstance(target, ast.Attribute) else "")
                users = [*self._users(at.version, owner, name)]
                if not any(each.is_logged or _reads(each, name) for _, each in users):
                    yield at.unmet(f"goes into {name}, which nothing is seen to read")
                yield from self._read(at, name, users)

    def _of_local(self, at: _Place, name: str) -> Iterator[Need]:
        body = (each for each in at.version.body if each.scope == at.statement.scope)
        yield from self._read(at, name, ((at.version, each) for each in body), ast.Name)

    def _read(
        self, at: _Place, name: str, users: Iterable[tuple[Version, Statement]], kind: Any = object
    ) -> Iterator[Need]:
        for version, each in users:
            nodes = [node for node in _reads(each, name) if isinstance(node, kind)]
            if nodes:
                yield from version.as_reader(each, name)
            elif each.is_default and name in each.names - {each.tokens[0][1:], each.name}:
                yield _Place(version, each, each.node, None).unmet(f"has {name} as a default")
            for node in nodes:
                yield from self._follow(replace(at, version=version, statement=each, node=node))


def _is_interval(at: _Place, call: ast.Call, keyword: str | None) -> bool:
    """Whether it is a timeout after which a loop only goes round again, as after a `sleep`."""
    name, statement = probes.callee(call), at.statement
    is_timeout = keyword == "timeout" or (name != "get" and call.args == [at.node])
    if not (is_timeout and at.kind in (int, float) and _is_in_while(statement)):
        return False
    match statement.node:
        case ast.While(ast.UnaryOp(ast.Not(), test)):
            return test is call
        case ast.If(ast.UnaryOp(ast.Not(), test), [ast.Continue()]) if test is call:
            return True
        case ast.Expr(value) if value is call and name == "wait":
            return statement.parent is not None and isinstance(statement.parent.node, ast.While)
    around = statement.parent and statement.parent.node
    handlers = around.handlers if isinstance(around, ast.Try) and name == "get" else []
    return any(
        "Empty" in ast.unparse(each.type or each) and isinstance(each.body[0], ast.Continue)
        for each in handlers
    )


def _is_in_while(statement: Statement | None) -> bool:
    if not statement or isinstance(statement.node, Function):
        return False
    return isinstance(statement.node, ast.While) or _is_in_while(statement.parent)


def _compared(at: _Place, comparison: ast.Compare) -> Iterator[Need]:
    """A test for equality has to go both ways, as any condition has, and that is enough."""
    if all(isinstance(op, ast.Eq | ast.NotEq | ast.Is | ast.IsNot) for op in comparison.ops):
        return
    is_looked_in = isinstance(comparison.ops[0], ast.In | ast.NotIn)
    if is_looked_in and not isinstance(at.node, (ast.Constant, *_CONTAINERS)):
        return
    if at.shift is None or not probes.is_plain_comparison(comparison):
        yield at.unmet(_A_BOUND)
    else:
        shift = at.shift if at.node is comparison.left else -at.shift
        yield from at.version.to_take(at.statement, conditions.shifted(comparison, shift))


def _parents(statement: Statement) -> dict[Any, Any]:
    """Of each node of a statement that is not in a block of it."""
    parents, pending = {}, [statement.node] * bool(statement.expressions)
    while pending:
        parent = pending.pop()
        for field, value in ast.iter_fields(parent):
            if isinstance(parent, ast.expr) or field not in conditions.SKIPPED:
                for child in value if isinstance(value, list) else [value]:
                    if isinstance(child, ast.AST):
                        parents[child] = parent
                        pending.append(child)
    return parents


def _reads(statement: Statement, name: str) -> list[ast.expr]:
    if name not in statement.names:
        return []
    named = (each for each in _parents(statement) if isinstance(each, ast.Name | ast.Attribute))
    loaded = (each for each in named if isinstance(each.ctx, ast.Load))
    return [each for each in loaded if getattr(each, "id", getattr(each, "attr", "")) == name]


def _literals(statement: Statement) -> list[ast.expr]:
    """None for an entry of a table or a record's default, whose use no probe sees."""
    if statement.is_default and isinstance(statement.node, Function):
        default = dict(probes.defaults(statement.node))[statement.tokens[0][1:]]
        return [default] * probes.is_literal(default)
    parents = {} if statement.is_entry else _parents(statement)
    return [n for n in parents if probes.is_literal(n) and not probes.is_literal(parents[n])]
