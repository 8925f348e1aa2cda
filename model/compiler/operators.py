"""Truth, comparison and arithmetic, with Python's meaning."""

import ast
import enum
import operator
from collections.abc import Callable
from typing import Any

from model.compiler import ir
from model.compiler.constants import Constants, contents, member
from model.compiler.memory import Memory
from model.compiler.prelude import MISSING
from model.compiler.values import (
    VALUE_TYPES,
    Filtered,
    Ref,
    Stream,
    Symbol,
    as_bool,
    describe,
    from_bool,
    is_bool,
    is_none,
    is_scalar,
    is_scalar_type,
    is_static,
    lift,
    symbol,
    usable,
)
from model.lang.errors import SpecError
from model.lang.records import ArrayShape, RecordShape

_PYTHON: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_Binary = Callable[[ir.Expr, ir.Expr], ir.Expr]
_ON_NUMBERS: dict[type, tuple[type, _Binary]] = {
    ast.Add: (int, ir.add),
    ast.Sub: (int, ir.sub),
    ast.Mult: (int, ir.mul),
    ast.Lt: (bool, ir.lt),
    ast.Gt: (bool, lambda a, b: ir.lt(b, a)),
    ast.LtE: (bool, lambda a, b: ir.not_(ir.lt(b, a))),
    ast.GtE: (bool, lambda a, b: ir.not_(ir.lt(a, b))),
}
_ON_BOOLS: dict[type, _Binary] = {
    ast.BitAnd: ir.and_,
    ast.BitOr: ir.or_,
    ast.BitXor: lambda a, b: ir.ite(a, ir.not_(b), b),
}


def _plain(value: Any) -> Any:
    """A tuple or a list in place of a subclass that compares as one."""
    for base in (tuple, list):
        if all(member(type(value), name) is vars(base)[name] for name in ("__eq__", "__ne__")):
            return contents(value)
    return value


def _has_identity(a: Any, b: Any) -> bool:
    """Whether `is` on these constants cannot depend on how CPython came by them."""
    if type(a) is not type(b) or isinstance(a, bool | enum.Enum) or not isinstance(a, VALUE_TYPES):
        return True
    # It has one object for each small int, and different values are different objects.
    return bool(a != b) or (type(a) is int and -5 <= a <= 256)


class Operators(Memory):
    __slots__ = ("constants", "has_leads_to")

    def __init__(self, variables: dict[int, ir.Expr], is_action: bool, known: Constants) -> None:
        super().__init__(variables, is_action)
        self.constants = known
        self.has_leads_to = False

    def is_leads_to(self, value: Any) -> bool:
        is_pair = self.has_leads_to and type(value) is tuple and len(value) == 2
        return is_pair and all(map(is_bool, value))

    def compute(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Run an operation that the state has no part in."""
        for argument in (*arguments, *keywords.values()):
            self.constants.admit(argument)
        return self.attempt(function, *arguments, **keywords)

    def attempt(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """What it raises is a fault, and so matters only if this is reached."""
        try:
            return function(*arguments, **keywords)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            self.fault()

    def truth(self, value: Any) -> ir.Expr:
        if plain := as_bool(value):
            return plain
        if isinstance(usable(value), Symbol):
            if value.kind is int:
                return ir.and_(ir.not_(value.none), ir.not_(ir.eq(value.value, ir.const(0))))
            if value.kind is bool:
                return ir.and_(ir.not_(value.none), value.value)
            false = (i for i, each in enumerate(value.kind) if not self.compute(bool, each))
            return ir.not_(
                ir.any_of([value.none, *(ir.eq(value.value, ir.const(i)) for i in false)])
            )
        if isinstance(value, Filtered):
            return ir.any_of(condition for condition, _ in value.items)
        if isinstance(value, Ref):
            return ir.boolean(isinstance(value.shape, RecordShape) or value.shape.length > 0)
        if isinstance(value, Stream) or callable(value):
            raise SpecError("this is always true; is a call, any() or all() missing?")
        if self.is_leads_to(value):
            raise SpecError("leads_to is no condition; give each one a @liveness of its own")
        if type(value) in (tuple, list):
            return ir.boolean(bool(value))
        return ir.boolean(self.compute(bool, value))

    def comparison(self, op: ast.cmpop, a: Any, b: Any) -> ir.Expr:
        """Compare two constants."""
        if type(holds := self.compute(_PYTHON[type(op)], a, b)) is not bool:
            raise SpecError(f"cannot translate a comparison that gives {describe(holds)}")
        return ir.boolean(holds)

    def negative(self, value: Any) -> Any:
        if is_static(value):
            return self.compute(operator.neg, value)
        return self.binary(ast.Sub(), 0, value)

    def as_list(self, value: Any) -> Any:
        if isinstance(value, Ref) and isinstance(value.shape, ArrayShape):
            return [self.read(value, i) for i in range(value.shape.length)]
        return value

    def equal(self, a: Any, b: Any) -> ir.Expr:
        if type(a) is Symbol and b is None:
            return a.none
        if is_scalar_type(type(a)) and is_scalar_type(type(b)):
            if type(a) is not Symbol and type(b) is not Symbol:
                return self.comparison(ast.Eq(), a, b)
            x, y = lift(a), lift(b)
            if x.kind is y.kind or {x.kind, y.kind} == {int, bool}:
                same = ir.eq(x.number, y.number)
                if x.none is y.none is ir.FALSE:
                    return same
                return ir.ite(x.none, y.none, ir.and_(ir.not_(y.none), same))
        a, b = self.as_list(self.adopt(usable(a))), self.as_list(self.adopt(usable(b)))
        if isinstance(a, (Filtered, Stream)) or isinstance(b, (Filtered, Stream)):
            raise SpecError(f"cannot translate a comparison of {describe(a)} with {describe(b)}")
        if is_static(a) and is_static(b):
            return self.comparison(ast.Eq(), a, b)
        if a is None or b is None:
            return is_none(b if a is None else a)
        a, b = _plain(a), _plain(b)
        if isinstance(a, Ref) and isinstance(b, Ref) and a.shape == b.shape:
            same = ir.all_of(map(ir.eq, self.codes(a.shape, a), self.codes(b.shape, b)))
        elif type(a) in (tuple, list) and type(b) in (tuple, list):
            is_alike = type(a) is type(b) and len(a) == len(b)
            same = ir.all_of(map(self.equal, a, b)) if is_alike else ir.FALSE
        else:
            # Either it is a slip, such as an enum against its name, or its `==` is its own.
            raise SpecError(f"cannot translate a comparison of {describe(a)} with {describe(b)}")
        return same

    def identical(self, a: Any, b: Any) -> ir.Expr:
        if a is None or b is None:
            return is_none(b if a is None else a)
        if type(a) is Symbol and a.kind is type(b) and a.kind is not int:
            return self.equal(a, b)
        if b is MISSING or (is_static(a) and is_static(b) and _has_identity(a, b)):
            return ir.boolean(a is b)
        if is_scalar(a) and is_scalar(b) and int not in (lift(a).kind, lift(b).kind):
            return self.equal(a, b)
        raise SpecError("`is` translates only for None, bools and enums; use ==")

    def binary(self, op: ast.AST, a: Any, b: Any) -> Any:
        kind = type(op)
        if kind in _ON_BOOLS and (p := as_bool(a)) and (q := as_bool(b)):
            return from_bool(_ON_BOOLS[kind](p, q))
        if kind in _PYTHON and is_static(a) and is_static(b):
            return self.compute(_PYTHON[kind], a, b)
        a, b = self.as_list(a), self.as_list(b)
        if kind is ast.Add and type(a) is type(b) and type(a) in (tuple, list):
            return a + b
        if kind is ast.Mult and type(a) in (tuple, list) and type(b) is int:
            return a * b
        x, y = self.number(a), self.number(b)
        if kind in _ON_NUMBERS:
            result, build = _ON_NUMBERS[kind]
            return symbol(result, build(x, y))
        if kind in (ast.FloorDiv, ast.Mod):
            if y.op != "const" or y.low <= 0:
                raise SpecError("// and % translate only with a positive constant on the right")
            return symbol(int, ir.divide(x, y.low)[kind is ast.Mod])
        if kind in _ON_BOOLS and lift(a).kind is lift(b).kind is bool:
            return symbol(bool, _ON_BOOLS[kind](lift(a).value, lift(b).value))
        raise SpecError(f"cannot translate {kind.__name__} of {describe(a)} and {describe(b)}")
