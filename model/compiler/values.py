"""What an expression stands for while it is compiled.

A value that does not depend on the state is an ordinary Python object. Tuples and lists are
Python's own too, though their items may be any of the classes here.
"""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, TypeVar, cast

from model.compiler import ir
from model.lang.errors import SpecError
from model.lang.records import ArrayShape, RecordShape, Scalar, has_plain_equality, is_plain_enum

F = TypeVar("F", bound=Callable[..., Any])
Places = tuple[tuple[ir.Expr, int], ...]


@dataclass(eq=False, slots=True)
class Symbol:
    """A bool, int or enum that depends on the state. An enum is its member's position."""

    kind: type
    value: ir.Expr  # means nothing where `none` is true
    none: ir.Expr = ir.FALSE

    @property
    def number(self) -> ir.Expr:
        return ir.ite(self.value, ir.const(1), ir.const(0)) if self.kind is bool else self.value


@dataclass(eq=False, slots=True)
class Ref:
    """A record or an array. Its first slot is that of the one place whose condition is true."""

    shape: RecordShape | ArrayShape
    places: Places
    # What constant keys have led to so far: a Ref, or where a scalar is.
    parts: dict[str | int, "Ref | Cell"] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Cell:
    """A scalar field or item, and the value of each code that it has been seen to hold."""

    shape: Scalar
    places: Places
    values: dict[ir.Expr, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Filtered:
    """A list whose length depends on the state: the items whose conditions are true."""

    items: tuple[tuple[ir.Expr, Any], ...]


@dataclass(eq=False)
class Stream:
    """An iterator. It is run once, and calls its argument with each item."""

    run: Callable[[Callable[[Any], None]], None]
    consumed: bool = False


@dataclass(frozen=True, eq=False)
class Unusable:
    """The merge of two values that have no common form. Only using it is an error."""

    reason: str
    parts: tuple[Any, ...] = ()  # what it may be


class Keywords(dict[str, Any]):
    """What a function's `**keywords` takes."""


_DYNAMIC = frozenset({Symbol, Ref, Filtered, Stream, Unusable, Keywords})
# Of these, nothing that translates can tell two equal values apart.
VALUE_TYPES = (bytes, complex, float, frozenset, int, list, MethodType, range, str, tuple)


def is_static(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return all(map(is_static, value))
    return is_static(value.__self__) if type(value) is MethodType else type(value) not in _DYNAMIC


def holds_iterator(value: Any) -> bool:
    if type(value) in (tuple, list):
        return any(map(holds_iterator, value))
    if type(value) is Filtered:
        return any(holds_iterator(item) for _, item in value.items)
    return type(value) is Stream


def remembered(function: F) -> F:
    """Cache a question about a class. Each load makes new classes, so the cache has a bound."""
    return cast(F, functools.lru_cache(maxsize=4096)(function))


@remembered
def is_scalar_type(kind: type) -> bool:
    return kind in (Symbol, bool, int) or (is_plain_enum(kind) and has_plain_equality(kind))


def is_scalar(value: Any) -> bool:
    return is_scalar_type(type(value))


def is_bool(value: Any) -> bool:
    return is_scalar(value) and lift(value).kind is bool


def describe(value: Any) -> str:
    if isinstance(value, Ref):
        return "an array" if isinstance(value.shape, ArrayShape) else value.shape.kind.__name__
    if isinstance(value, Filtered):
        return "a list whose length depends on the state"
    if isinstance(value, Stream):
        return "an iterator"
    if value is None:
        return "None"
    return (value.kind if isinstance(value, Symbol) else type(value)).__name__


def usable(value: Any) -> Any:
    if isinstance(value, Unusable):
        raise SpecError(value.reason)
    return value


def lift(value: Any) -> Symbol:
    if type(value) is Symbol:
        return value
    if not is_scalar_type(type(value)):
        raise SpecError(
            f"cannot translate this: expected a bool, int or enum, not {describe(usable(value))}"
        )
    return _constant(value)


@functools.lru_cache(maxsize=1024, typed=True)
def _constant(value: Any) -> Symbol:
    if isinstance(value, bool):
        return Symbol(bool, ir.boolean(value))
    if isinstance(value, enum.Enum):
        return Symbol(type(value), ir.const(list(type(value)).index(value)))
    return Symbol(int, ir.const(value))


def symbol(kind: type, value: ir.Expr, none: ir.Expr = ir.FALSE) -> Any:
    """A Symbol, or the plain value if the state makes no difference to it."""
    if none is ir.TRUE:
        return None
    if none is ir.FALSE and value.low == value.high:
        if kind is bool:
            return bool(value.low)
        return list(kind)[value.low] if issubclass(kind, enum.Enum) else value.low
    return Symbol(kind, value, none)


def from_code(scalar: Scalar, code: ir.Expr) -> Any:
    none = ir.eq(code, ir.const(scalar.none_code)) if scalar.optional else ir.FALSE
    if scalar.kind is bool:
        return symbol(bool, ir.eq(code, ir.const(1)), none)
    return symbol(scalar.kind, ir.add(code, ir.const(scalar.low)), none)


def is_none(value: Any) -> ir.Expr:
    if type(value) is Symbol:
        return value.none
    return ir.TRUE if usable(value) is None else ir.FALSE


def as_bool(value: Any) -> ir.Expr | None:
    """The value as a condition, if it is a bool that cannot be None. This is the fast path."""
    if type(value) is Symbol:
        return value.value if value.kind is bool and value.none is ir.FALSE else None
    return ir.TRUE if value is True else ir.FALSE if value is False else None


def from_bool(holds: ir.Expr) -> Any:
    return holds is ir.TRUE if holds.op == "bool" else Symbol(bool, holds)


def merge(condition: ir.Expr, a: Any, b: Any) -> Any:
    """The value that is `a` where the condition is true, and `b` elsewhere."""
    if (x := as_bool(a)) and (y := as_bool(b)):
        return from_bool(ir.ite(condition, x, y))
    if a is b:
        return a
    if isinstance(a, Unusable) or isinstance(b, Unusable):
        return Unusable((a if isinstance(a, Unusable) else b).reason, (a, b))
    scalars = [lift(value) for value in (a, b) if is_scalar(value)]
    if scalars and len(scalars) + (a is None) + (b is None) == 2:
        first, last = scalars[0], scalars[-1]
        if first.kind is last.kind:
            none = ir.ite(condition, is_none(a), is_none(b))
            return symbol(first.kind, ir.ite(condition, first.value, last.value), none)
    elif isinstance(a, Ref) and isinstance(b, Ref) and a.shape == b.shape:
        here, there = ({slot: when for when, slot in ref.places} for ref in (a, b))
        places = (
            (ir.ite(condition, here.get(slot, ir.FALSE), there.get(slot, ir.FALSE)), slot)
            for slot in here | there
        )
        return Ref(a.shape, tuple(places))
    elif type(a) is type(b) and type(a) in (tuple, list) and len(a) == len(b):
        return type(a)(merge(condition, x, y) for x, y in zip(a, b, strict=True))
    elif _is_same(a, b):
        return a
    kinds = f"{describe(a)} or {describe(b)}"
    return Unusable(f"cannot translate a value that is {kinds}, depending on the state", (a, b))


def _is_same(a: Any, b: Any) -> bool:
    """Whether one constant can stand for another. `==` is not enough: it may skip a field."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple) and not hasattr(a, "__dict__") and not isinstance(a, enum.Enum):
        rows = [list(tuple.__iter__(each)) for each in (a, b)]
        return len(rows[0]) == len(rows[1]) and all(map(_is_same, *rows))
    if type(a) is MethodType:
        return a.__func__ is b.__func__ and a.__self__ is b.__self__
    return type(a) in VALUE_TYPES and is_static(a) and a == b and repr(a) == repr(b)
