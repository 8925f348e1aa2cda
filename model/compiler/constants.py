"""Decides what CPython may work out at once, because the state has no part in it.

One answer then stands for every state, so any of a spec's code that runs must be free of effects.
"""

import collections
import enum
import types
from collections.abc import Iterator
from typing import Any

from model.compiler.effects import INERT, Effects, Found, Harm, implicit_methods
from model.compiler.values import remembered
from model.lang.errors import SpecError

_CONTAINERS: tuple[Any, ...] = (collections.deque, frozenset, list, set, tuple)
# Descriptors that run none of a spec's code.
_PLAIN = frozenset({
    classmethod, staticmethod, types.FunctionType, types.GetSetDescriptorType,
    types.MemberDescriptorType, types.MethodDescriptorType,
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
})  # fmt: skip


@remembered
def is_iterator(kind: type) -> bool:
    return issubclass(kind, Iterator)


def refuse_iterator(name: str, value: Any) -> None:
    if is_iterator(type(value)):
        raise SpecError(f"{name} is an iterator, which one use empties; use a list")


@remembered
def member(kind: type, name: str) -> Any:
    """What a class or the first of its bases has under this name."""
    return next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)


@remembered
def runs_code(kind: type, name: str) -> bool:
    """Whether reading this attribute of an instance may do more than fetch it."""
    found, hook = member(kind, name), member(kind, "__getattribute__")
    if found is None and member(kind, "__getattr__"):
        return True
    is_computed = type(found) not in _PLAIN and hasattr(type(found), "__get__")
    return is_computed or type(hook) is not types.WrapperDescriptorType


def contents(value: Any) -> Any:
    """A tuple or list as its built-in methods see it, whatever a subclass does to loops."""
    if type(value) in (tuple, list):
        return value
    base: Any = tuple if isinstance(value, tuple) else list
    return base(base.__iter__(value))


def explain(found: Found, what: str) -> SpecError:
    where = f" at {found.place}" if found.place else ""
    return SpecError(f"cannot translate {what}: its code {found.what}{where}")


class Constants:
    def __init__(self) -> None:
        self._effects = Effects(Harm.CHANGES | Harm.REMEMBERS)
        # Each defaultdict, and whether it was measured (True) or a lookup added to it (False).
        self._tables: dict[tuple[int, bool], object] = {}

    def admit(self, value: Any) -> None:
        """Refuse a value on which an operator, a loop or a built-in function has an effect."""
        kind = type(value)
        if kind in INERT:
            return
        refuse_iterator("this", value)
        if isinstance(value, collections.defaultdict):
            self._note(value, is_measured=True)
        self._admit_methods(value)

    def _admit_methods(self, value: Any) -> None:
        kind = type(value)
        has_code = implicit_methods(kind) or (kind is enum.EnumType and implicit_methods(value))
        if has_code and (found := self._effects.of_values([value])):
            raise explain(found, f"this use of {kind.__name__}")
        if isinstance(value, dict):
            value = [*dict.keys(value), *dict.values(value)]
        for base in _CONTAINERS:
            for item in base.__iter__(value) if isinstance(value, base) else ():
                if type(item) not in INERT:
                    self._admit_methods(item)

    def admit_lookup(self, owner: Any, key: Any) -> None:
        self.admit(key)
        if isinstance(owner, collections.defaultdict) and key not in owner:
            self._note(owner, is_measured=False)
            self.admit_call(owner.default_factory)
        if implicit_methods(type(owner)):
            self._admit_methods(owner)

    def admit_call(self, *values: Any) -> None:
        if found := self._effects.of_values(values):
            raise explain(found, "this call")

    def harm_of_reading(self, owner: Any, name: str) -> Found | None:
        return self._effects.of_values([owner], name)

    def _note(self, table: object, is_measured: bool) -> None:
        self._tables[id(table), is_measured] = table
        if (id(table), not is_measured) in self._tables:
            raise SpecError("a lookup adds a key to this defaultdict; use a dict")
