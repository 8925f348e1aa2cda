"""The state of a spec: records, arrays and bounded scalars.

Records and arrays are values. Assigning one copies its contents into place, as it does in the
packed state of the native code, so no two fields ever share an object.
"""

from __future__ import annotations

import enum
import itertools
import types
import typing
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

from model.lang.errors import SpecError, unknown

MAX_VALUES = 2**31
MAX_SLOTS = 4096
# The special names that a Record may have, since nothing that is compiled calls them.
_HARMLESS = frozenset({
    "__annotate_func__", "__class_getitem__", "__dict__", "__format__", "__hash__",
    "__init_subclass__", "__repr__", "__str__", "__weakref__",
})  # fmt: skip

# A state as one code for each scalar, in the order of the fields.
Codes = tuple[int, ...]


@dataclass(frozen=True)
class Range:
    """Bounds an integer, both ends included: `Annotated[int, Range(0, 6)]`."""

    low: int
    high: int


@dataclass(frozen=True)
class Size:
    """Fixes the length of an array: `Annotated[list[Block], Size(2)]`."""

    length: int


@dataclass(frozen=True)
class Scalar:
    """A bool, a bounded int or an enum. Codes count from 0, and None takes the last one."""

    kind: type
    low: int
    high: int
    optional: bool = False
    size: ClassVar[int] = 1

    @cached_property
    def none_code(self) -> int:
        return self.high - self.low + 1

    @property
    def max_code(self) -> int:
        return self.none_code if self.optional else self.none_code - 1

    @cached_property
    def members(self) -> tuple[Any, ...]:
        return tuple(self.kind) if issubclass(self.kind, enum.Enum) else (False, True)

    def encode(self, value: Any) -> int:
        if value is None:
            return self.none_code
        return int(value - self.low if self.kind is int else self.members.index(value))

    def decode(self, code: int) -> Any:
        if code == self.none_code:
            return None
        return code + self.low if self.kind is int else self.members[code]

    def admits(self, value: Any) -> bool:
        if value is None:
            return self.optional
        if type(value) is int:
            return self.kind is int and self.low <= value <= self.high
        return type(value) is self.kind

    def __str__(self) -> str:
        values = f"{self.low}..{self.high}" if self.kind is int else f"a {self.kind.__name__}"
        return values + (" or None" if self.optional else "")


@dataclass(frozen=True)
class ArrayShape:
    item: Shape
    length: int

    @cached_property
    def size(self) -> int:
        return self.item.size * self.length


@dataclass(frozen=True, eq=False)
class RecordShape:
    kind: type[Record]
    fields: dict[str, Shape]
    defaults: dict[str, Any]

    @cached_property
    def size(self) -> int:
        return sum(field.size for field in self.fields.values())

    @cached_property
    def compound_fields(self) -> list[str]:
        """The fields that are records or arrays, less those with no scalar in them."""
        fields = self.fields.items()
        return [name for name, field in fields if field.size and not isinstance(field, Scalar)]

    def field(self, name: str) -> Shape:
        if name not in self.fields:
            raise SpecError(unknown(f"field of {self.kind.__name__}", name, self.fields))
        return self.fields[name]

    @cached_property
    def _offsets(self) -> dict[str, int]:
        sizes = (field.size for field in self.fields.values())
        return dict(zip(self.fields, itertools.accumulate(sizes, initial=0), strict=False))

    def offset(self, name: str) -> int:
        return self._offsets[name]


Shape = Scalar | ArrayShape | RecordShape


def _shape_of(hint: Any, name: str) -> Shape:
    bound = None
    if typing.get_origin(hint) is Annotated:
        hint, *notes = typing.get_args(hint)
        bound, *more = dict.fromkeys(n for n in notes if isinstance(n, Range | Size)) or (None,)
        if more:
            raise SpecError(f"{name} has both {bound} and {more[0]}")
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (types.NoneType,):
        inner = _shape_of(Annotated[arguments[0], bound] if bound else arguments[0], name)
        if not isinstance(inner, Scalar):
            raise SpecError(f"{name}: only a bool, an int or an enum can be optional")
        return Scalar(inner.kind, inner.low, inner.high, optional=True)
    if origin is list and isinstance(bound, Size):
        if not 0 <= bound.length <= MAX_SLOTS:
            raise SpecError(f"{name}: a size must be 0..{MAX_SLOTS}, not {bound.length}")
        return ArrayShape(_shape_of(arguments[0], name), bound.length)
    if hint is int and isinstance(bound, Range):
        if {type(bound.low), type(bound.high)} != {int}:
            raise SpecError(f"{name}: {bound} must be of whole numbers")
        if not -MAX_VALUES < bound.low <= bound.high < MAX_VALUES:
            raise SpecError(f"{name}: {bound} must be non-empty and fit in 32 bits")
        return Scalar(int, bound.low, bound.high)
    if bound and (hint is bool or is_plain_enum(hint) or isinstance(hint, _RecordType)):
        raise SpecError(f"{name}: {bound} does not apply to a {hint.__name__}")
    if hint is bool:
        return Scalar(bool, 0, 1)
    if is_plain_enum(hint):
        if not len(hint):
            raise SpecError(f"{name}: {hint.__name__} has no members; write `NAME = auto()`")
        if not has_plain_equality(hint):
            raise SpecError(f"{name}: a member of {hint.__name__} must equal itself and no other")
        return Scalar(hint, 0, len(hint) - 1)
    if isinstance(hint, type) and issubclass(hint, Record):
        return hint._shape
    raise SpecError(
        f"{name} has a type that a state cannot hold; use bool, an enum.Enum, a Record, "
        "Annotated[int, Range(low, high)], Annotated[list[T], Size(n)], or a scalar | None"
    )


def is_plain_enum(kind: Any) -> bool:
    """Whether it is an Enum, but no IntEnum, StrEnum or Flag, whose operators codes lack."""
    return (
        isinstance(kind, type)
        and issubclass(kind, enum.Enum)
        and not issubclass(kind, int | str | enum.Flag)
    )


def has_plain_equality(kind: Any) -> bool:
    """Whether `==` and `!=` on an enum's members say what their codes would."""
    if kind.__eq__ is object.__eq__ and kind.__ne__ is object.__ne__:
        return True
    try:
        pairs = itertools.product(kind, [*kind, None])
        return all((a == b, a != b) == (a is b, a is not b) for a, b in pairs)
    except (AttributeError, TypeError):
        return False


class _RecordType(type):
    """Keeps construction, truth and equality the same for every record, as the compiler assumes."""

    def __init__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> None:
        super().__init__(name, bases, members)
        if not bases:
            return
        for key in {key for each in cls.__mro__ for key in vars(each)}:
            owner = next(each for each in cls.__mro__ if key in vars(each))
            if owner not in (Record, object):
                cls._admit(key, vars(owner)[key])

    def __setattr__(cls, key: str, member: Any) -> None:
        cls._admit(key, member)  # As @dataclass adds them.
        super().__setattr__(key, member)

    def _admit(cls, key: str, member: Any) -> None:
        is_code = callable(member) or hasattr(member, "__get__")
        if key.startswith("__") and is_code and key not in _HARMLESS:
            raise SpecError(f"a Record cannot define {key}, and needs no @dataclass")


class Record(metaclass=_RecordType):
    """A group of named fields. One without a default starts at its lowest value, or None."""

    _shape: ClassVar[RecordShape]

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls, include_extras=True)
        fields = {
            name: _shape_of(hint, f"{cls.__name__}.{name}")
            for name, hint in hints.items()
            if typing.get_origin(hint) is not ClassVar
        }
        if any(name.startswith("_") for name in fields) or fields.keys() == {"tag", "value"}:
            raise SpecError(
                f"a trace file cannot hold {cls.__name__}: no field may start with _, "
                "and `tag` and `value` may not be the only two"
            )
        defaults = {name: getattr(cls, name) for name in fields if hasattr(cls, name)}
        cls._shape = RecordShape(cls, fields, defaults)
        if cls._shape.size > MAX_SLOTS:
            raise SpecError(f"{cls.__name__} has over {MAX_SLOTS} scalars")
        cls()  # A bad default is reported at its class.

    def __init__(self, **values: Any) -> None:
        shape = self._shape
        vars(self).update({name: _blank(field, name) for name, field in shape.fields.items()})
        for name, value in (shape.defaults | values).items():
            setattr(self, name, value)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    if not typing.TYPE_CHECKING:  # Else mypy would accept a misspelt field.

        def __setattr__(self, name: str, value: Any) -> None:
            field, label = self._shape.field(name), f"{type(self).__name__}.{name}"
            vars(self)[name] = _assigned(field, vars(self)[name], value, label)


class Array(list[Any]):
    """A list that checks what is stored in it."""

    __slots__ = ("_item", "_name")

    def __init__(self, shape: ArrayShape, name: str, items: list[Any]) -> None:
        super().__init__(items)
        self._item, self._name = shape.item, name

    def __setitem__(self, index: Any, value: Any) -> None:
        label = f"{self._name}[{index}]"
        super().__setitem__(index, _assigned(self._item, self[index], value, label))

    if not typing.TYPE_CHECKING:

        def _resize(self, *_: Any) -> None:
            raise SpecError(f"{self._name} has a fixed size; assign to its items")

        append = extend = insert = pop = remove = clear = _resize
        __delitem__ = __iadd__ = __imul__ = _resize


def _assigned(shape: Shape, current: Any, value: Any, label: str) -> Any:
    if isinstance(shape, Scalar):
        if not shape.admits(value):
            raise SpecError(f"{label} holds {shape}, not {value!r}")
        return value
    if isinstance(shape, ArrayShape):
        if not isinstance(value, list) or len(value) != shape.length:
            raise SpecError(f"{label} holds a list of {shape.length}, not {value!r}")
        # Through a fresh array, since `value` may hold the very records that are overwritten.
        fresh = _blank(shape, label)
        for target, source in ((fresh, value), (current, fresh)):
            for index, item in enumerate(source):
                target[index] = item
    elif type(value) is shape.kind:
        for name in shape.fields:
            setattr(current, name, getattr(value, name))
    else:
        raise SpecError(f"{label} holds a {shape.kind.__name__}, not {value!r}")
    return current


def _blank(shape: Shape, name: str) -> Any:
    if isinstance(shape, Scalar):
        return None if shape.optional else shape.decode(0)
    if isinstance(shape, ArrayShape):
        return Array(shape, name, [_blank(shape.item, name) for _ in range(shape.length)])
    return shape.kind()


def slots(shape: Shape) -> list[Scalar]:
    """The scalars of a shape, in the order of their codes."""
    if isinstance(shape, Scalar):
        return [shape]
    if isinstance(shape, ArrayShape):
        return slots(shape.item) * shape.length
    return [slot for field in shape.fields.values() for slot in slots(field)]


def encode(shape: Shape, value: Any) -> Codes:
    if isinstance(shape, Scalar):
        return (shape.encode(value),)
    codes: list[int] = []
    _encode(shape, value, codes)
    return tuple(codes)


def _encode(shape: ArrayShape | RecordShape, value: Any, codes: list[int]) -> None:
    if isinstance(shape, ArrayShape):
        parts: Iterable[tuple[Shape, Any]] = zip(itertools.repeat(shape.item), value)
    else:
        parts = zip(shape.fields.values(), map(vars(value).get, shape.fields), strict=True)
    for part, content in parts:
        if isinstance(part, Scalar):
            codes.append(part.encode(content))
        elif part.size:
            _encode(part, content, codes)


def decode(shape: Shape, codes: Codes) -> Any:
    return _decode(shape, iter(codes), "state")


def _decode(shape: Shape, codes: Iterator[int], name: str) -> Any:
    if isinstance(shape, Scalar):
        return shape.decode(next(codes))
    if isinstance(shape, ArrayShape):
        return Array(shape, name, [_decode(shape.item, codes, name) for _ in range(shape.length)])
    record = object.__new__(shape.kind)
    vars(record).update({key: _decode(field, codes, key) for key, field in shape.fields.items()})
    return record


_new_list, _extend, _new_object, _set = (
    list.__new__,
    list.extend,
    object.__new__,
    object.__setattr__,
)


def clone(value: Any) -> Any:
    """A copy of a record or an array, several times quicker than going through its codes."""
    kind = type(value)
    if kind is Array:
        array = _new_list(Array)
        array._item, array._name = value._item, value._name
        _extend(array, value if type(value._item) is Scalar else map(clone, value))
        return array
    record, fields = _new_object(kind), value.__dict__.copy()
    for name in kind._shape.compound_fields:
        fields[name] = clone(fields[name])
    _set(record, "__dict__", fields)
    return record
