"""The state in TLA+: a variable for each field of State, with records, and functions from 0 up."""

import enum
from collections.abc import Iterator
from typing import Any

from model.export.text import Names, string
from model.lang.errors import UsageError
from model.lang.records import ArrayShape, Codes, RecordShape, Scalar, Shape

MAX_INTEGER = 2**31 - 1


def integer(value: int) -> str:
    if abs(value) > MAX_INTEGER:
        raise UsageError(f"cannot export a spec that needs {value}: TLC's integers have 32 bits")
    return str(value) if value >= 0 else f"({value})"


def literal(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return string(value.name)
    if isinstance(value, bool):
        return str(value).upper()
    return "None" if value is None else integer(value)


class Variables:
    """The TLA+ variables. A field with no scalar in it has none: TLA+ has no empty record."""

    def __init__(self, state: RecordShape, names: Names) -> None:
        self.shapes = {names.new(name): shape for name, shape in state.fields.items() if shape.size}
        if not self.shapes:
            raise UsageError("cannot export a spec whose State holds nothing: TLC needs a variable")
        # For each slot, its variable and the way down from there, such as `[0].phase`.
        self.places = [(name, path) for name, each in self.shapes.items() for path in _paths(each)]

    def values(self, state: Codes) -> dict[str, str]:
        codes = iter(state)
        return {name: _value(shape, codes, 1) for name, shape in self.shapes.items()}

    def types(self) -> dict[str, str]:
        return {name: _type(shape) for name, shape in self.shapes.items()}


def _fields(record: RecordShape) -> list[tuple[str, Shape]]:
    names = Names()
    return [(names.new(name), shape) for name, shape in record.fields.items() if shape.size]


def _paths(shape: Shape) -> list[str]:
    if isinstance(shape, Scalar):
        return [""]
    if isinstance(shape, ArrayShape):
        inner = _paths(shape.item)
        return [f"[{index}]{path}" for index in range(shape.length) for path in inner]
    return [f".{name}{path}" for name, field in _fields(shape) for path in _paths(field)]


def _value(shape: Shape, codes: Iterator[int], depth: int) -> str:
    if isinstance(shape, Scalar):
        return literal(shape.decode(next(codes)))
    if isinstance(shape, RecordShape):
        fields = (f"{name} |-> {_value(field, codes, depth)}" for name, field in _fields(shape))
        return f"[{', '.join(fields)}]"
    items = [_value(shape.item, codes, depth + 1) for _ in range(shape.length)]
    if len(set(items)) == 1:
        return f"[_i{depth} \\in 0..{shape.length - 1} |-> {items[0]}]"
    return f"({' @@ '.join(f'{index} :> {item}' for index, item in enumerate(items))})"


def _type(shape: Shape) -> str:
    if isinstance(shape, RecordShape):
        return f"[{', '.join(f'{name}: {_type(field)}' for name, field in _fields(shape))}]"
    if isinstance(shape, ArrayShape):
        return f"[0..{shape.length - 1} -> {_type(shape.item)}]"
    if shape.kind is int:
        values = f"{integer(shape.low)}..{integer(shape.high)}"
    else:
        values = (
            "BOOLEAN" if shape.kind is bool else f"{{{', '.join(map(literal, shape.members))}}}"
        )
    return f"({values}) \\cup {{None}}" if shape.optional else values
