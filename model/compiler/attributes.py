"""Attributes, items and `in`, for each kind of value whose way of finding them is known."""

import abc
import collections
import enum
import functools
import itertools
import operator
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from model.compiler import constants, ir, prelude
from model.compiler.constants import contents, member
from model.compiler.iteration import Iteration
from model.compiler.values import (
    Filtered,
    Keywords,
    Ref,
    Stream,
    Symbol,
    describe,
    is_scalar,
    is_static,
    usable,
)
from model.lang.errors import SpecError, is_spec_file
from model.lang.records import MAX_SLOTS, RecordShape

_SEQUENCES = (tuple, list, range, collections.deque)
_TABLES: tuple[type, ...] = (dict, set, frozenset, type({}.keys()), MappingProxyType)


def _own_method(kind: type, name: str) -> FunctionType | None:
    found = member(kind, name)
    is_own = type(found) is FunctionType and is_spec_file(found.__code__.co_filename)
    return found if is_own else None


def _inherited(value: Any, name: str, bases: tuple[Any, ...]) -> Any:
    """The built-in type whose method of this name the value has, if it is one of `bases`."""
    return next((each for each in bases if member(type(value), name) is vars(each)[name]), None)


def _is_hashable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_hashable, value))
    return is_scalar(value) or (is_static(value) and isinstance(value, collections.abc.Hashable))


class Attributes(Iteration, abc.ABC):
    __slots__ = ()

    @abc.abstractmethod
    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Inline a Python function."""

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(usable(owner))
        if kind is ModuleType and name in vars(owner):
            return self.adopt(vars(owner)[name])
        if kind is enum.EnumType and name in owner._member_map_:
            return owner._member_map_[name]
        if kind is Ref and type(owner.shape) is RecordShape:
            return self._of_record(owner, owner.shape, name)
        if name in prelude.METHODS:
            if kind is Ref or kind is Filtered:
                return MethodType(prelude.METHODS[name], owner)
            if _inherited(owner, name, (tuple, list)) and name not in getattr(
                owner, "__dict__", ()
            ):
                return MethodType(prelude.METHODS[name], contents(owner))
        if kind is Ref:
            return self.read(owner, name)
        if kind is Symbol and issubclass(owner.kind, enum.Enum):
            return self._of_enum(owner, name)
        if not is_static(owner):
            raise SpecError(f"{describe(owner)} has no attribute {name!r} that translates")
        return self._of_constant(owner, name)

    def _of_record(self, owner: Ref, shape: RecordShape, name: str) -> Any:
        found = None if name in shape.fields else member(shape.kind, name)
        if type(found) is FunctionType:
            return MethodType(found, owner)
        if type(found) is property:
            return self.call(found.fget, [owner], {})
        is_shared = type(found) in (staticmethod, classmethod) or not hasattr(found, "__get__")
        if found is not None and is_shared:
            return self.adopt(getattr(shape.kind, name))
        return self.read(owner, name)

    def _of_enum(self, owner: Symbol, name: str) -> Any:
        self.stop_if(owner.none, is_fault=True)
        members: list[Any] = list(owner.kind)  # type: ignore[call-overload]
        found = member(owner.kind, name)
        if type(found) is FunctionType and not any(name in vars(each) for each in members):
            return MethodType(found, owner)
        if getter := self._getter(members[0], name):
            return self.call(getter, [owner], {})
        values = [self._of_constant(each, name) for each in members]
        return self.select(values, Symbol(int, owner.value))

    def _of_constant(self, owner: Any, name: str) -> Any:
        if getter := self._getter(owner, name):
            return self.call(getter, [owner], {})
        try:
            found = getattr(owner, name)
        except AttributeError:
            raise SpecError(f"{describe(owner)} has no attribute {name!r}") from None
        if constants.is_iterator(type(found)) and found is not getattr(owner, name):
            if len(items := list(itertools.islice(found, MAX_SLOTS + 1))) > MAX_SLOTS:
                raise SpecError(f"a loop may have up to {MAX_SLOTS} turns")
            return Stream(functools.partial(self.each, items))
        return self.adopt(found)

    def _getter(self, owner: Any, name: str) -> Any:
        """A constant's property, if it has to be translated because CPython cannot run it once."""
        is_computed = constants.runs_code(type(owner), name) or type(owner) is ModuleType
        if not (is_computed or (isinstance(owner, type) and constants.runs_code(owner, name))):
            return None
        harm = self.constants.harm_of_reading(owner, name)
        if harm and type(found := member(type(owner), name)) is property:
            return found.fget
        if harm:
            raise constants.explain(harm, f".{name}")
        return None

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
            self.constants.admit_lookup(owner, index)
            return self.adopt(self.attempt(operator.getitem, owner, index))
        if method := _own_method(type(owner), "__getitem__"):
            return self.call(method, [owner, index], {})
        if base := _inherited(owner, "__getitem__", (tuple, list, range)):
            return self.select(list(base.__iter__(owner)), index)
        raise SpecError(
            f"cannot translate an index into {describe(owner)} that depends on the state"
        )

    def contains(self, items: Any, wanted: Any) -> ir.Expr:
        if type(items) is Keywords:
            items = list(items)
        if is_static(items) and is_static(wanted):
            return ir.boolean(self.compute(operator.contains, items, wanted))
        kind = type(items)
        if method := _own_method(kind, "__contains__"):
            return self.truth(self.call(method, [items, wanted], {}))
        if kind is enum.EnumType and type(wanted) is Symbol and wanted.kind is items:
            # Python 3.11 raises for None, and later ones do not.
            none = functools.partial(self.compute, operator.contains, items, None)
            return self.truth(self.branch(wanted.none, none, None, True))
        if kind not in (tuple, list, range) and member(kind, "__contains__"):
            bases = _SEQUENCES + (_TABLES if _is_hashable(wanted) else ())
            if not (base := _inherited(items, "__contains__", bases)):
                raise SpecError(
                    f"cannot translate a search of {kind.__name__} for {describe(wanted)}"
                )
            self.constants.admit(items)
            items = list(base.__iter__(items))
        return self.exists(items, lambda item: self.equal(item, wanted))
