"""What expressions do with their operands: names, attributes, items, comparisons and calls."""

import abc
import ast
import builtins
import contextlib
import enum
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from model.compiler import ir, prelude
from model.compiler.iteration import Iteration
from model.compiler.marks import Marks
from model.compiler.memory import Effect
from model.compiler.syntax import Function, inner_calls, place_of
from model.compiler.values import (
    Filtered,
    Ref,
    Stream,
    Symbol,
    describe,
    from_bool,
    is_static,
    usable,
)
from model.compiler.world import Unreachable
from model.lang import language, narration
from model.lang.errors import SpecError
from model.lang.records import ArrayShape, Record, RecordShape

_NARRATION = (narration.say, narration.drive, narration.elapse, narration.signal, narration.cover)
WORDS: frozenset[object] = frozenset({*_NARRATION, language.require, language.choose})
_PURE = (all, any, divmod, frozenset, isinstance, sorted, *prelude.BUILTINS)
_NEGATED = frozenset({ast.NotEq, ast.IsNot, ast.NotIn})


@dataclass(slots=True)
class Scope:
    function: Function
    names: dict[str, Any]


def refuse(node: ast.AST) -> SpecError:
    source = ast.unparse(node).splitlines()[0]
    return SpecError(
        f"cannot translate `{source}`; docs/writing-a-spec.md lists what a spec can use"
    )


_is_iterator: Callable[[type], bool] = functools.lru_cache(maxsize=1024)(
    lambda kind: issubclass(kind, Iterator)
)


def refuse_iterator(name: str, value: Any) -> None:
    if _is_iterator(type(value)):
        raise SpecError(f"{name} is an iterator, which one use empties; use a list")


@functools.lru_cache(maxsize=1024)
def _member(kind: type, name: str) -> Any:
    return next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)


class Expressions(Iteration, abc.ABC):
    __slots__ = ("marks", "place")

    def __init__(self, variables: dict[int, ir.Expr], is_action: bool) -> None:
        super().__init__(variables, is_action)
        self.place: str | None = None  # what is being read of the spec
        self.marks: Marks | None = None

    @abc.abstractmethod
    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Inline a Python function."""

    @abc.abstractmethod
    def _aside(self) -> "Expressions":
        """A copy of this interpreter that may read the state, but not change it."""

    @abc.abstractmethod
    def value(self, node: ast.expr, scope: Scope) -> Any: ...

    @abc.abstractmethod
    def test(self, node: ast.expr, scope: Scope) -> ir.Expr: ...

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

    def outer(self, name: str, function: Function) -> Any:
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
        refuse_iterator(name, found)
        if isinstance(found, Record):
            return self.adopt(found)
        function.outer[name] = found
        return found

    def attribute(self, owner: Any, name: str) -> Any:
        is_plain = type(owner) is not Ref and not isinstance(owner, (tuple, list))
        if is_plain and is_static(owner) and (found := getattr(owner, name, None)) is not None:
            return self.adopt(found)
        if isinstance(usable(owner), Ref) and isinstance(owner.shape, RecordShape):
            member = _member(owner.shape.kind, name)
            if isinstance(member, property):
                return self.call(member.fget, [owner], {})
            if isinstance(member, FunctionType):
                return MethodType(member, owner)
        elif isinstance(owner, (Ref, Filtered, tuple, list)) and name in prelude.METHODS:
            return MethodType(prelude.METHODS[name], owner)
        if isinstance(owner, Ref):
            return self.read(owner, name)
        if isinstance(owner, Symbol) and issubclass(owner.kind, enum.Enum):
            self.stop_if(owner.none, is_fault=True)
            if isinstance(method := _member(owner.kind, name), FunctionType):
                return MethodType(method, owner)
            members = [self.attribute(member, name) for member in owner.kind]
            return self.select(members, Symbol(int, owner.value))
        if isinstance(owner, Symbol | Filtered | Stream) or not hasattr(owner, name):
            raise SpecError(f"{describe(owner)} has no attribute {name!r}")
        return self.adopt(getattr(owner, name))

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> ir.Expr:
        kind = type(op)
        if kind is ast.Is or kind is ast.IsNot:
            holds = self.identical(left, right)
        elif kind is ast.Eq or kind is ast.NotEq:
            holds = self.equal(left, right)
        elif kind is not ast.In and kind is not ast.NotIn:
            holds = self.truth(self.binary(op, left, right))
        elif is_static(left) and is_static(right):
            holds = ir.boolean(self.compute(operator.contains, right, left))
        else:
            holds = self._exists(right, lambda item: self.equal(item, left))
        return ir.not_(holds) if kind in _NEGATED else holds

    def _exists(self, items: Any, test: Callable[[Any], ir.Expr]) -> ir.Expr:
        refuse_iterator("this", items)
        place = self.place
        found = self.exists(items, test)
        self.place = place
        return found

    def word(self, function: FunctionType, node: ast.Call, scope: Scope) -> Any:
        if function in _NARRATION:
            self._narration(node, scope)
            return self._cover(node, scope) if function is narration.cover else None
        if not self.is_action:
            raise Effect(f"only an action may {function.__name__}")
        if len(node.args) != 1 or node.keywords:
            raise SpecError(f"{function.__name__} takes one argument")
        if function is language.choose:
            return self._choose(self.value(node.args[0], scope))
        return self.stop_if(ir.not_(self.test(node.args[0], scope)), is_fault=False)

    def _narration(self, node: ast.Call, scope: Scope) -> None:
        """Refuse side effects in the arguments of `say` and its like, which are not compiled."""
        for call in inner_calls(node):
            try:
                self._aside().value(call, scope)
            except Effect:
                self.place = place_of(call) or self.place
                raise SpecError(
                    f"`{ast.unparse(call)}` does more than read the state; call it beforehand"
                ) from None
            except (Exception, Unreachable):
                continue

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

    def builtin(self, node: ast.Call, function: Any, args: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(function, type) and issubclass(function, Record) and not args:
            return self.construct(function, named)
        only = args[0] if len(args) == 1 and not named else None
        if function is len and type(only) is Ref and isinstance(only.shape, ArrayShape):
            return only.shape.length
        if function is len and isinstance(only, (tuple, list)):
            return len(only)
        if (function is any or function is all) and not is_static(only):
            if function is any:
                return from_bool(self._exists(only, self.truth))
            return from_bool(ir.not_(self._exists(only, lambda item: ir.not_(self.truth(item)))))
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
