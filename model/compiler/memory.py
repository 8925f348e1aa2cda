"""Reads and writes of records and arrays, as operations on slots."""

import functools
from typing import Any

from model.compiler import ir
from model.compiler.values import (
    Cell,
    Places,
    Ref,
    describe,
    from_code,
    is_none,
    lift,
    merge,
    usable,
)
from model.compiler.world import Branching
from model.lang.errors import SpecError
from model.lang.records import ArrayShape, Codes, Record, RecordShape, Scalar, Shape, encode


class Effect(SpecError):
    """Raised when code that may only read the state changes it, guards or chooses."""


@functools.lru_cache(maxsize=256)
def _blank(kind: type[Record]) -> Codes:
    return encode(kind._shape, kind())


class Memory(Branching):
    __slots__ = ("_next_slot", "_read_only", "is_action")

    def __init__(self, variables: dict[int, ir.Expr], is_action: bool) -> None:
        super().__init__(variables)
        self.is_action = is_action
        self._next_slot = len(variables)  # Local records live in slots past the state's.
        self._read_only = 0 if is_action else len(variables)  # the slots below this one

    def number(self, value: Any) -> ir.Expr:
        if type(value) is int:
            return ir.const(value)
        self.stop_if(is_none(value), is_fault=True)
        scalar = lift(value)
        if scalar.kind not in (int, bool):
            raise SpecError(f"{describe(value)} is not a number")
        return scalar.number

    def positions(self, index: Any, length: int) -> Places:
        """The items that an index may select, each with its condition."""
        if type(index) is int and 0 <= index < length:
            return ((ir.TRUE, index),)
        at = self.number(index)
        outside = ir.or_(ir.lt(at, ir.const(-length)), ir.lt(ir.const(length - 1), at))
        self.stop_if(outside if length else ir.TRUE, is_fault=True)
        options = (
            (ir.or_(ir.eq(at, ir.const(i)), ir.eq(at, ir.const(i - length))), i)
            for i in range(length)
        )
        return tuple(option for option in options if option[0] is not ir.FALSE) or self.fault()

    def index(self, key: Any) -> Any:
        """Like `locate`, but refuses a string, which that would take for a field's name."""
        if isinstance(key, str):
            raise SpecError(f"an index is a number; write a field as .{key}")
        return key

    def locate(self, ref: Ref, key: Any) -> Ref | Cell:
        """Where a field (by name) or an item (by index) is."""
        if type(key) is not str and type(key) is not int:
            return self._find(ref, key)
        if key not in ref.parts:
            ref.parts[key] = self._find(ref, key)
        return ref.parts[key]

    def _find(self, ref: Ref, key: Any) -> Ref | Cell:
        inner: Places
        if isinstance(ref.shape, RecordShape) and isinstance(key, str):
            shape = ref.shape.field(key)
            inner = ((ir.TRUE, ref.shape.offset(key)),)
        elif isinstance(ref.shape, ArrayShape) and not isinstance(key, str):
            shape = ref.shape.item
            inner = tuple((c, i * shape.size) for c, i in self.positions(key, ref.shape.length))
        elif isinstance(key, str):
            raise SpecError(f"cannot translate .{key} of an array; use indexes, len, in and loops")
        else:
            raise SpecError(f"{describe(ref)} has fields, not items")
        places = ((ir.and_(c, d), base + step) for c, base in ref.places for d, step in inner)
        possible = tuple(place for place in places if place[0] is not ir.FALSE) or self.fault()
        return Cell(shape, possible) if isinstance(shape, Scalar) else Ref(shape, possible)

    def read(self, ref: Ref, key: Any) -> Any:
        part = (type(key) is int and ref.parts.get(key)) or self.locate(ref, key)
        return self.load(part) if type(part) is Cell else part

    def load(self, cell: Cell) -> Any:
        if len(places := cell.places) == 1:
            code = self.world.store.get(slot := places[0][1]) or self.variables[slot]
        else:
            code = self._code(places, 0)
        if code not in cell.values:
            cell.values[code] = from_code(cell.shape, code)
        return cell.values[code]

    def select(self, items: tuple[Any, ...] | list[Any], index: Any) -> Any:
        *others, (_, last) = self.positions(index, len(items))
        result = self.adopt(items[last])
        for condition, position in others:
            result = merge(condition, self.adopt(items[position]), result)
        return result

    def write(self, ref: Ref, key: Any, value: Any) -> None:
        part = self.locate(ref, key)
        codes, store = self.codes(part.shape, value), self.world.store.copy()
        for condition, base in part.places:
            if base < 0:
                raise SpecError("cannot translate a change to a record outside the state")
            if base < self._read_only:
                raise Effect("only an action may change the state")
            if condition is ir.TRUE:
                store.update(enumerate(codes, base))
                continue
            for slot, code in enumerate(codes, base):
                store[slot] = ir.ite(condition, code, store.get(slot) or self.variables[slot])
        self.world.store = store

    def codes(self, shape: Shape, value: Any) -> list[ir.Expr]:
        """The value as the contents of slots. One that does not fit is a fault."""
        if type(shape) is Scalar and shape.admits(value):
            return [ir.const(shape.encode(value))]
        value = self.adopt(usable(value))
        if isinstance(shape, Scalar):
            return [self._scalar_code(shape, value)]
        if isinstance(value, Ref) and value.shape == shape:
            return [self._code(value.places, offset) for offset in range(shape.size)]
        if isinstance(shape, ArrayShape):
            if isinstance(value, Ref) and isinstance(value.shape, ArrayShape):
                value = [self.read(value, i) for i in range(value.shape.length)]
            if isinstance(value, list) and len(value) == shape.length:
                return [code for item in value for code in self.codes(shape.item, item)]
            raise SpecError(f"this array holds a list of {shape.length}, not {describe(value)}")
        raise SpecError(f"this field holds a {shape.kind.__name__}, not {describe(value)}")

    def construct(self, kind: type[Record], fields: dict[str, Any]) -> Ref:
        ref = self._allocate(kind._shape, _blank(kind), self._next_slot)
        self._next_slot += max(1, ref.shape.size)
        for name, value in fields.items():
            self.write(ref, name, value)
        return ref

    def adopt(self, value: Any) -> Any:
        """Give a module's constant record read-only slots, which are the negative ones."""
        if type(type(value)) is type or not isinstance(value, Record):  # Record has a metaclass.
            return value
        self._next_slot += value._shape.size
        return self._allocate(value._shape, encode(value._shape, value), -self._next_slot)

    def _allocate(self, shape: RecordShape, codes: Codes, base: int) -> Ref:
        self.world.store = self.world.store | dict(enumerate(map(ir.const, codes), base))
        return Ref(shape, ((ir.TRUE, base),))

    def _code(self, places: Places, offset: int) -> ir.Expr:
        store, slot = self.world.store, places[-1][1] + offset
        code = store.get(slot) or self.variables[slot]
        for condition, base in places[:-1] if len(places) > 1 else ():
            code = ir.ite(
                condition, store.get(base + offset) or self.variables[base + offset], code
            )
        return code

    def _scalar_code(self, shape: Scalar, value: Any) -> ir.Expr:
        none = is_none(value)
        if not shape.optional:
            self.stop_if(none, is_fault=True)
        if value is None:
            return ir.const(shape.none_code)
        scalar = lift(value)
        if scalar.kind is not shape.kind:
            raise SpecError(f"this field holds {shape}, not {describe(value)}")
        number = scalar.number
        if shape.kind is int:
            low, high = ir.const(shape.low), ir.const(shape.high)
            outside = ir.or_(ir.lt(number, low), ir.lt(high, number))
            self.stop_if(ir.and_(ir.not_(none), outside), is_fault=True)
        code = ir.sub(number, ir.const(shape.low))
        return ir.ite(none, ir.const(shape.none_code), code) if shape.optional else code
