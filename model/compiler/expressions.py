"""Evaluates Python expressions."""

import abc
import ast
import builtins
import contextlib
import enum
import functools
import inspect
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from model import ir, language, narration
from model.compiler import prelude
from model.compiler.iteration import Iteration, Visit
from model.compiler.marks import Marks
from model.compiler.memory import Effect
from model.compiler.syntax import Function, inner_calls
from model.compiler.values import (
    Cell,
    Filtered,
    Ref,
    Stream,
    Symbol,
    as_bool,
    describe,
    from_bool,
    is_static,
    usable,
)
from model.compiler.world import Unreachable
from model.errors import SpecError
from model.records import ArrayShape, Record, RecordShape

_NARRATION = (narration.say, narration.drive, narration.elapse, narration.signal, narration.cover)
_PURE = (divmod, frozenset, isinstance, sorted, *prelude.BUILTINS)
_PLAIN = frozenset({Ref, Symbol, bool, int})


@dataclass(slots=True)
class Scope:
    function: Function
    names: dict[str, Any]


def refuse(node: ast.AST) -> SpecError:
    source = ast.unparse(node).splitlines()[0]
    return SpecError(
        f"cannot translate `{source}`; docs/writing-a-spec.md lists what a spec can use"
    )


def _refuse_iterator(name: str, value: Any) -> None:
    if isinstance(value, Iterator):
        raise SpecError(f"{name} is an iterator, which one use empties; use a list")


@functools.lru_cache(maxsize=1024)
def _member(kind: type, name: str) -> Any:
    return next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)


class Expressions(Iteration, abc.ABC):
    place: tuple[str, ast.expr | ast.stmt] | None = None  # what is being read of the spec
    marks: Marks | None = None

    @abc.abstractmethod
    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Inline a Python function."""

    def at(self, node: ast.expr | ast.stmt, scope: Scope) -> None:
        if scope.function.spec_file:
            self.place = scope.function.spec_file, node

    def value(self, node: ast.expr, scope: Scope) -> Any:
        if file := scope.function.spec_file:
            self.place = file, node
        if type(node) is ast.Name:
            if node.id in scope.names:
                found = scope.names[node.id]
                if type(found) not in _PLAIN:
                    _refuse_iterator(node.id, usable(found))
                return found
            outer = scope.function.outer
            return outer[node.id] if node.id in outer else self._outer(node.id, scope.function)
        if type(node) is ast.Attribute:
            owner = self.value(node.value, scope)
            if type(owner) is Ref and (part := owner.parts.get(node.attr)):
                return self.load(part) if type(part) is Cell else part
            return self._attribute(owner, node.attr)
        if type(node) is ast.Call:
            return self._call(node, scope)
        if type(node) is ast.Subscript:
            return self.item(self.value(node.value, scope), self.value(node.slice, scope))
        if type(node) is ast.Constant:
            return node.value
        if type(node) is ast.Compare:
            return self._compare(self.value(node.left, scope), node, 0, scope)
        if type(node) is ast.BoolOp:
            return self._short_circuit(node.op, node.values, scope, as_test=False)
        return self._rarer_value(node, scope)

    def _rarer_value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.GeneratorExp():
                return self._comprehension(node, scope)
            case ast.UnaryOp(op=ast.Not()):
                return from_bool(self.test(node, scope))
            case ast.BinOp(left=left, op=op, right=right):
                return self.binary(op, self.value(left, scope), self.value(right, scope))
            case ast.Slice(lower=lower, upper=upper, step=step):
                bounds = [part and self.value(part, scope) for part in (lower, upper, step)]
                if is_static(bounds):
                    return slice(*bounds)
            case ast.Tuple():
                return tuple(self._values(node.elts, scope))
            case ast.List():
                return self._values(node.elts, scope)
            case ast.UnaryOp(op=ast.USub()):
                return self.binary(ast.Sub(), 0, self.value(node.operand, scope))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                then, otherwise = (functools.partial(self.value, n, scope) for n in (body, orelse))
                return self.branch(self.fork(test, scope), then, otherwise)
            case ast.ListComp():
                return self.collect(self._comprehension(node, scope))
        raise refuse(node)

    def test(self, node: ast.expr, scope: Scope) -> ir.Expr:
        """Only the truth matters here, so `and` and `or` may mix kinds."""
        if type(node) is ast.BoolOp:
            return self.truth(self._short_circuit(node.op, node.values, scope, as_test=True))
        if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
            return ir.not_(self.test(node.operand, scope))
        value = self.value(node, scope)
        return as_bool(value) or self.truth(value)

    def fork(self, node: ast.expr, scope: Scope) -> ir.Expr:
        """The test of an `if`, whose arms are goals of the tours."""
        holds = self.test(node, scope)
        if self.marks:
            here = ir.all_of(self.world.path)
            self.marks.branch(scope.function.python, node, here, self.world.decide(holds))
        return holds

    def item(self, owner: Any, index: Any) -> Any:
        if type(owner) is Ref and type(index) is int:
            return self.read(owner, index)
        if isinstance(index, slice):
            owner = self.as_list(owner)
        if isinstance(usable(owner), Ref):
            return self.read(owner, self.index(index))
        if isinstance(owner, (Symbol, Filtered, Stream)):
            raise SpecError(f"cannot translate an index into {describe(owner)}")
        if is_static(index):
            return self.adopt(self.compute(operator.getitem, owner, index))
        if isinstance(owner, tuple | list | range):
            return self.select(list(owner), index)
        raise SpecError(
            f"cannot translate an index into {describe(owner)} that depends on the state"
        )

    def unpack(self, target: ast.expr, value: Any) -> list[tuple[ast.expr, Any]]:
        """Pair each part of a target such as `a, (b, c)` with its value."""
        if not isinstance(target, (ast.Tuple, ast.List)):
            return [(target, value)]
        if any(isinstance(part, ast.Starred) for part in target.elts):
            raise refuse(target)
        items = list(map(self.adopt, value)) if type(value) is tuple else self.fixed(value)
        if len(items) != len(target.elts):
            self.fault()
        return [pair for part in map(self.unpack, target.elts, items) for pair in part]

    def _outer(self, name: str, function: Function) -> Any:
        python, code = function.python, function.python.__code__
        if name in code.co_varnames or name in code.co_cellvars:
            raise SpecError(f"{name} is read before it is assigned")
        if name in code.co_freevars and python.__closure__:
            found = python.__closure__[code.co_freevars.index(name)].cell_contents
        elif name in python.__globals__:
            found = python.__globals__[name]
        elif name in vars(builtins):
            found = vars(builtins)[name]
        else:
            raise SpecError(f"{name} is not defined")
        _refuse_iterator(name, found)
        if isinstance(found, Record):
            return self.adopt(found)
        function.outer[name] = found
        return found

    def _attribute(self, owner: Any, name: str) -> Any:
        if is_static(owner) and not isinstance(owner, (tuple, list)) and hasattr(owner, name):
            return self.adopt(getattr(owner, name))
        if isinstance(usable(owner), Ref) and isinstance(owner.shape, RecordShape):
            member = _member(owner.shape.kind, name)
            if isinstance(member, property):
                return self.call(member.fget, [owner], {})
            if isinstance(member, FunctionType):
                return MethodType(member, owner)
        elif isinstance(owner, Ref | Filtered | tuple | list) and name in prelude.METHODS:
            return MethodType(prelude.METHODS[name], owner)
        if isinstance(owner, Ref):
            return self.read(owner, name)
        if isinstance(owner, Symbol) and issubclass(owner.kind, enum.Enum):
            self.stop_if(owner.none, is_fault=True)
            if isinstance(method := _member(owner.kind, name), FunctionType):
                return MethodType(method, owner)
            members = [self._attribute(member, name) for member in owner.kind]
            return self.select(members, Symbol(int, owner.value))
        if isinstance(owner, Symbol | Filtered | Stream) or not hasattr(owner, name):
            raise SpecError(f"{describe(owner)} has no attribute {name!r}")
        return self.adopt(getattr(owner, name))

    def _values(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += self.fixed(self.value(node.value, scope))
            else:
                values.append(self.value(node, scope))
        return values

    def _short_circuit(
        self, op: ast.AST, nodes: list[ast.expr], scope: Scope, as_test: bool
    ) -> Any:
        head, *rest = nodes
        first = from_bool(self.test(head, scope)) if as_test else self.value(head, scope)
        if not rest:
            return first
        is_and = type(op) is ast.And
        if type(first) is bool:
            return self._short_circuit(op, rest, scope, as_test) if first is is_and else first
        goes_on = self.truth(first) if is_and else ir.not_(self.truth(first))
        if isinstance(first, Symbol) and first.kind is bool and first.none is ir.FALSE:
            first = not is_and
        return self.branch(
            goes_on, lambda: self._short_circuit(op, rest, scope, as_test), lambda: first
        )

    def _compare(self, left: Any, node: ast.Compare, link: int, scope: Scope) -> Any:
        op, right = type(node.ops[link]), self.value(node.comparators[link], scope)
        if op is ast.Is or op is ast.IsNot:
            holds = self.identical(left, right)
        elif op is ast.Eq or op is ast.NotEq:
            holds = self.equal(left, right)
        elif op is not ast.In and op is not ast.NotIn:
            holds = self.truth(self.binary(node.ops[link], left, right))
        elif is_static((left, right)):
            holds = ir.boolean(self.compute(operator.contains, right, left))
        else:
            holds = self.truth(self.call(prelude.contains, [right, left], {}))
        if op in (ast.NotEq, ast.IsNot, ast.NotIn):
            holds = ir.not_(holds)
        if link + 1 == len(node.ops):
            return from_bool(holds)
        return self.branch(
            holds, lambda: self._compare(right, node, link + 1, scope), lambda: False
        )

    def _comprehension(self, node: ast.GeneratorExp | ast.ListComp, scope: Scope) -> Stream:
        def loop(depth: int, items: Any, outer: Scope, visit: Visit) -> None:
            clause = node.generators[depth]

            def turn(item: Any) -> None:
                names = dict(outer.names)
                for target, part in self.unpack(clause.target, item):
                    if not isinstance(target, ast.Name):
                        raise refuse(target)
                    names[target.id] = part
                inner = Scope(outer.function, names)
                if not clause.ifs:
                    return body(inner)
                passes = self._short_circuit(ast.And(), clause.ifs, inner, as_test=True)
                self.when(self.truth(passes), lambda: body(inner))

            def body(inner: Scope) -> None:
                if depth + 1 == len(node.generators):
                    visit(self.value(node.elt, inner))
                else:
                    loop(
                        depth + 1, self.value(node.generators[depth + 1].iter, inner), inner, visit
                    )

            self.each(items, turn)

        # Python evaluates the first iterable at once, and the rest on demand.
        first = self.value(node.generators[0].iter, scope)
        return Stream(functools.partial(loop, 0, first, scope))

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        function = self.value(node.func, scope)
        if function in _NARRATION:
            self._narration(node, scope)
            return self._cover(node, scope) if function is narration.cover else None
        if function in (language.require, language.choose):
            if not self.is_action:
                raise Effect(f"only an action may {function.__name__}")
            if len(node.args) != 1 or node.keywords:
                raise SpecError(f"{function.__name__} takes one argument")
            if function is language.choose:
                return self._choose(self.value(node.args[0], scope))
            return self.stop_if(ir.not_(self.test(node.args[0], scope)), is_fault=False)
        arguments = self._values(node.args, scope)
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise refuse(node)
            keywords[keyword.arg] = self.value(keyword.value, scope)
        self.at(node, scope)
        if isinstance(function, MethodType):
            return self.call(function.__func__, [function.__self__, *arguments], keywords)
        if isinstance(function, FunctionType):
            return self.call(function, arguments, keywords)
        if isinstance(function, type) and issubclass(function, Record) and not arguments:
            return self.construct(function, keywords)
        return self._builtin(node, usable(function), arguments, keywords)

    def _narration(self, node: ast.Call, scope: Scope) -> None:
        """The arguments may be any Python and are left out, so they had better do nothing."""
        for call in inner_calls(node):
            try:
                self._aside().value(call, scope)
            except Effect:
                self.at(call, scope)
                raise SpecError(
                    f"`{ast.unparse(call)}` does more than read the state; call it beforehand"
                ) from None
            except (Exception, Unreachable):
                continue

    def _aside(self) -> "Expressions":
        """A copy that may read the state, and leaves no mark on this one."""
        trial = object.__new__(type(self))
        vars(trial).update(vars(self))
        trial.world, trial.checks, trial.is_action = self.world.assuming(ir.TRUE), [], False
        trial.marks = None
        return trial

    def _cover(self, node: ast.Call, scope: Scope) -> None:
        if not self.marks:
            return
        given: dict[str | None, ast.expr] = dict(zip(("event", "phase"), node.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in node.keywords}
        if given.keys() != {"event", "phase"}:
            raise SpecError("cover takes an event and a phase")
        aside, here = self._aside(), ir.all_of(self.world.path)
        with contextlib.suppress(Unreachable):
            event = aside._text(given["event"], scope)
            self.marks.event(event, aside.value(given["phase"], scope), here)

    def _text(self, node: ast.expr, scope: Scope) -> Any:
        """Like `value`, and it takes a plain f-string of constants too."""
        match node:
            case ast.FormattedValue(conversion=-1, format_spec=None):
                return format(part) if is_static(part := self.value(node.value, scope)) else None
            case ast.JoinedStr():
                parts = [self._text(each, scope) for each in node.values]
                return None if None in parts else "".join(parts)
        return self.value(node, scope)

    def _builtin(
        self, node: ast.Call, function: Any, args: list[Any], named: dict[str, Any]
    ) -> Any:
        only = args[0] if len(args) == 1 and not named else None
        if function is len and type(only) is Ref and isinstance(only.shape, ArrayShape):
            return only.shape.length
        is_pure = function in _PURE or isinstance(function, enum.EnumType)
        if is_pure and is_static([*args, *named.values()]):
            return self.compute(function, *args, **named)
        if function in (len, next) and args and isinstance(args[0], Stream) == (function is len):
            raise SpecError(f"{function.__name__}() cannot take {describe(args[0])}")
        if function in prelude.BUILTINS:
            return self.call(prelude.BUILTINS[function], args, named)
        own: dict[Any, Any] = {
            enumerate: self.enumerate_,
            list: self.collect,
            range: self.range_,
            reversed: self.reversed_,
            tuple: lambda items: tuple(self.fixed(items)),
            zip: self.zip_,
        }
        if function not in own:
            raise refuse(node)
        try:
            if named or len(args) != 1:  # Each of them takes one.
                inspect.signature(own[function]).bind(*args, **named)
        except TypeError:
            raise refuse(node) from None
        return own[function](*args, **named)

    def _choose(self, options: Any) -> Any:
        found = self.collect(options)
        items = found.items if isinstance(found, Filtered) else [(ir.TRUE, x) for x in found]
        self.stop_if(ir.boolean(not items), is_fault=False)
        picked = language.choosing.get().pick(len(items))
        elsewhere = ir.not_(ir.all_of(self.world.path))
        if picked and elsewhere is not ir.FALSE:
            # States that never come to this choice are covered by its first option.
            self.checks.append(ir.Check(elsewhere, is_fault=False))
        offered, item = items[picked]
        self.stop_if(ir.not_(offered), is_fault=False)
        return item
