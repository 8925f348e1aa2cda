"""Tells whether a test has changed what vLLM keeps for the life of the process.

A later test may then use what this one computed, and not run the code that did. Only the base is
watched, so this calls no object's `__eq__`, and keeps none alive past the test that drops it.
"""

import abc
import contextlib
import contextvars
import functools
import gc
import itertools
import logging
import operator
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

_CODE = (type, types.FunctionType, types.ModuleType)
_CACHE = type(functools.cache(int))
_LEFT_OUT = (logging.Filterer, types.FrameType, type(vars(abc.ABC)["_abc_impl"]))
_SCALARS = (bytes, float, int, str)
_HAS_PARTS = 1 << 14  # Py_TPFLAGS_HAVE_GC


class Kept:
    """Every object that the packages' modules lead to, with what it held when last seen."""

    def __init__(self, *packages: str) -> None:
        self._prefixes = tuple(f"{each}." for each in packages)
        self._seen: dict[int, object] = {}
        self._held: list[tuple[Any, list[Any]]] = []
        self._is_importing = False

    def has_module(self, name: object) -> bool:
        return type(name) is str and f"{name}.".startswith(self._prefixes)

    def begin(self) -> None:
        self._seen, self._held = {id(self): self}, []  # The probes lead back here.
        self._watch(sys.modules.values())

    def has_changed(self) -> bool:
        """Since the last call, or since `begin`."""
        for each, was in filter(_differs, self._held):
            if not _are_alike(_data(each, now := _contents(each)), _data(each, was)):
                self.begin()
                return True
            was[:] = now
        return False

    def add(self, function: object, result: object) -> None:
        """Watch what the function has put into its `functools` cache, if a module leads to that."""
        if id(function) in self._seen:
            self._watch([result])

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """What an import changes does not count, since the probes see all that it runs."""
        if self._is_importing or not self._held:
            yield
            return
        untouched, self._is_importing = [*itertools.filterfalse(_differs, self._held)], True
        earlier = sys.modules.keys() - {name}  # One of the rig's may be halfway through its own.
        try:
            yield
        finally:
            self._is_importing = False
            for each, was in filter(_differs, untouched):
                was[:] = _contents(each)
                self._watch(_data(each, was))
            self._watch(map(sys.modules.get, sys.modules.keys() - earlier))

    def _watch(self, roots: Iterable[object]) -> None:
        pending = list(roots)
        while pending:
            each: Any = pending.pop()
            if id(each) in self._seen or not self._is_watched(each):
                continue
            self._seen[id(each)], kind = each, type(each)
            if kind is types.FunctionType:
                pending += each.__closure__, each.__defaults__, each.__kwdefaults__, vars(each)
            elif issubclass(kind, _CODE):
                pending.append(_namespace(each))
            elif kind is tuple:
                pending += each
            elif kind is _CACHE:  # The probes see what fills it, but not what is done to a value.
                for part in gc.get_referents(each):
                    pending += part.values() if type(part) is dict else [part]
            else:
                with contextlib.suppress(Exception):  # Python makes it only when it is asked for.
                    object.__getattribute__(each, "__dict__")
                self._held.append((each, now := _contents(each)))
                pending += _data(each, now)

    def _is_watched(self, each: Any) -> bool:
        kind = type(each)  # `isinstance` would ask a proxy.
        if kind is types.FunctionType:
            names = each.__module__, each.__globals__.get("__name__")
        elif issubclass(kind, _CODE):
            names = _namespace(each).get("__module__"), _namespace(each).get("__name__")
        else:
            return bool(kind.__flags__ & _HAS_PARTS) and not issubclass(kind, _LEFT_OUT)
        return any(map(self.has_module, names))


def _namespace(each: Any) -> Any:
    """A class's or a module's own dict."""
    if issubclass(type(each), type):
        return gc.get_referents(vars(type)["__dict__"].__get__(each))[0]
    return vars(types.ModuleType)["__dict__"].__get__(each)


def _contents(each: Any) -> list[Any]:
    """A plain dict's are its keys and then its values."""
    kind = type(each)
    if kind is dict:
        return [*itertools.chain(each, each.values())]
    if kind is contextvars.ContextVar:
        return [each.get(None)]
    return [*gc.get_referents(each), *(dict.keys(each) if issubclass(kind, dict) else ())]


def _differs(held: tuple[Any, list[Any]]) -> bool:
    now, was = _contents(held[0]), held[1]
    return len(now) != len(was) or any(map(operator.is_not, now, was))


def _data(each: Any, contents: list[Any]) -> list[Any]:
    """Without what Python puts into a namespace, such as a submodule or `__annotations__`."""
    if type(each) is not dict:
        return contents
    return [
        part
        for name, value in zip(contents, contents[len(contents) // 2 :], strict=False)
        if not (type(name) is str and name.startswith("__") and name.endswith("__"))
        and not issubclass(type(value), types.ModuleType)
        for part in (name, value)
    ]


def _are_alike(now: list[Any], was: list[Any]) -> bool:
    return len(now) == len(was) and all(
        a is b or (type(a) is type(b) and type(a) in _SCALARS and a == b)
        for a, b in zip(now, was, strict=True)
    )
