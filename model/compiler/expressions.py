"""What expressions do with their operands: names, comparisons and calls."""

import abc
import ast
import builtins
import contextlib
import enum
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType
from typing import Any

from model.compiler import ir, prelude
from model.compiler.attributes import Attributes
from model.compiler.constants import Constants, refuse_iterator
from model.compiler.effects import Effects, Harm, outer_value
from model.compiler.marks import Marks
from model.compiler.memory import Effect
from model.compiler.narrated import refuse_effects
from model.compiler.syntax import Function, refuse
from model.compiler.values import (
    Filtered,
    Keywords,
    Ref,
    Stream,
    describe,
    from_bool,
    is_static,
)
from model.compiler.world import Unreachable
from model.lang import language, narration
from model.lang.errors import SpecError
from model.lang.records import ArrayShape, Record

_NARRATION = (narration.say, narration.drive, narration.elapse, narration.signal, narration.cover)
WORDS: frozenset[object] = frozenset({*_NARRATION, language.require, language.choose})
_PURE = (all, any, divmod, frozenset, isinstance, sorted, *prelude.BUILTINS)
_NEGATED = frozenset({ast.NotEq, ast.IsNot, ast.NotIn})


@dataclass(slots=True)
class Scope:
    function: Function
    names: dict[str, Any]


@dataclass
class Shared:
    """What is the same for all of a spec's functions."""

    functions: dict[FunctionType, Function] = field(default_factory=dict)
    constants: Constants = field(default_factory=Constants)
    changes: Effects = field(default_factory=lambda: Effects(Harm.CHANGES))
    narration: set[ast.Call] = field(default_factory=set)  # the calls that were not compiled


class Expressions(Attributes, abc.ABC):
    __slots__ = ("marks", "place", "shared", "unread")

    def __init__(self, variables: dict[int, ir.Expr], is_action: bool, shared: Shared) -> None:
        super().__init__(variables, is_action, shared.constants)
        self.shared = shared
        self.place: str | None = None  # what is being read of the spec
        self.marks: Marks | None = None
        # By its id, each leads_to that was assigned and not yet taken apart, with its target.
        self.unread: dict[int, tuple[Any, ast.Name]] = {}

    @abc.abstractmethod
    def _aside(self) -> "Expressions":
        """A copy of this interpreter that may read the state, but not change it."""

    @abc.abstractmethod
    def value(self, node: ast.expr, scope: Scope) -> Any: ...

    @abc.abstractmethod
    def test(self, node: ast.expr, scope: Scope) -> ir.Expr: ...

    def unpack(self, target: ast.Tuple | ast.List, value: Any) -> list[tuple[ast.expr, Any]]:
        """Pair each part of a target such as `a, b` with its value."""
        if any(isinstance(part, ast.Starred) for part in target.elts):
            raise refuse(target)
        self.unread.pop(id(value), None)
        items = list(map(self.adopt, value)) if type(value) is tuple else self.fixed(value)
        if len(items) != len(target.elts):
            self.fault()
        return list(zip(target.elts, items, strict=True))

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

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> ir.Expr:
        kind = type(op)
        if kind is ast.Is or kind is ast.IsNot:
            holds = self.identical(left, right)
        elif kind is ast.In or kind is ast.NotIn:
            place = self.place
            holds = self.contains(right, left)
            self.place = place
        elif is_static(left) and is_static(right):
            return self.comparison(op, left, right)
        elif kind is ast.Eq or kind is ast.NotEq:
            holds = self.equal(left, right)
        else:
            holds = self.truth(self.binary(op, left, right))
        return ir.not_(holds) if kind in _NEGATED else holds

    def _exists(self, items: Any, test: Callable[[Any], ir.Expr]) -> ir.Expr:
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
        def look_up(name: str) -> Any:
            found = scope.names.get(name, scope)
            return outer_value(scope.function.python, name) if found is scope else found

        self.shared.narration.add(node)
        refuse_effects(node, self.shared.changes, look_up, lambda n: self._aside().value(n, scope))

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
        is_record = isinstance(function, type) and issubclass(function, Record)
        if is_record and not args and type(function).__call__ is type.__call__:
            return self.construct(function, named)
        only = args[0] if len(args) == 1 and not named else None
        if function is len and type(only) is Ref and isinstance(only.shape, ArrayShape):
            return only.shape.length
        if function is len and type(only) in (tuple, list, Keywords):
            return len(only)
        if (function is any or function is all) and only is not None:
            if function is any:
                return from_bool(self._exists(only, self.truth))
            return from_bool(ir.not_(self._exists(only, lambda item: ir.not_(self.truth(item)))))
        if type(function) is not BuiltinFunctionType and not isinstance(function, type):
            raise refuse(node)
        is_pure = function in _PURE or isinstance(function, enum.EnumType)
        if is_pure and is_static([*args, *named.values()]):
            self.constants.admit(function)
            if "key" in named:
                self.constants.admit_call(named["key"], args)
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
            tuple: lambda items, /: tuple(self.fixed(items)),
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
