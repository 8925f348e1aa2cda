"""Tells whether a test has changed what vLLM keeps for the life of the process.

A later test may then use what this one computed, and not run the code that did.
"""

import abc
import contextlib
import functools
import gc
import logging
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

_CODE = (type, types.FunctionType, types.ModuleType)
_LEFT_OUT = (
    type(functools.cache(int)),  # The probes see what fills it.
    type(vars(abc.ABC)["_abc_impl"]),  # the answers of `isinstance`
    logging.Filterer,
    types.FrameType,
)
_HAS_PARTS = 1 << 14  # Py_TPFLAGS_HAVE_GC


class Kept:
    """Every object that the package's modules and caches lead to, with what it last held."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._roots: list[object] = []
        self._seen: dict[int, object] = {}
        self._held: list[tuple[Any, Any]] = []
        self._is_changed = self._is_importing = False

    def add(self, root: object) -> None:
        """Watch a value that goes into a `functools` cache."""
        if self._seen:
            self._watch([root])
        else:
            self._roots.append(root)

    def begin(self) -> None:
        self._watch([*self._roots, *sys.modules.values()])

    def has_changed(self) -> bool:
        """Since the last call, or since `begin`."""
        earlier, self._is_changed = self._is_changed, False
        return self._look() or earlier

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """What an import changes does not count, since the probes see all that it runs."""
        if self._is_importing or not self._seen:
            yield
            return
        self._is_changed |= self._look()
        self._is_importing = True
        try:
            yield
        finally:
            self._is_importing = False
            self._look()
            self.begin()

    def _look(self) -> bool:
        found = False
        for n, (each, was) in enumerate(self._held):
            if not _are_equal(each if type(each) is dict else _contents(each), was):
                self._held[n] = each, (now := _contents(each))
                found |= not _are_equal(_data(now), _data(was))
                self._watch(_parts(now))
        return found

    def _watch(self, roots: Iterable[object]) -> None:
        pending = list(roots)
        while pending:
            each: Any = pending.pop()
            if id(each) in self._seen or not self._is_watched(each):
                continue
            self._seen[id(each)] = each
            kind = type(each)
            if kind is types.FunctionType:
                pending += each.__closure__, each.__defaults__, each.__kwdefaults__, vars(each)
            elif issubclass(kind, type):
                pending += gc.get_referents(vars(each))
            elif issubclass(kind, types.ModuleType):
                pending.append(vars(each))
            elif kind is tuple:
                pending += each
            else:
                with contextlib.suppress(AttributeError):  # Python makes it when first asked.
                    object.__getattribute__(each, "__dict__")
                self._held.append((each, now := _contents(each)))
                pending += _parts(now)

    def _is_watched(self, each: Any) -> bool:
        kind = type(each)  # `isinstance` would run a proxy's code.
        if not issubclass(kind, _CODE):
            return bool(kind.__flags__ & _HAS_PARTS) and not issubclass(kind, _LEFT_OUT)
        is_module = issubclass(kind, types.ModuleType)
        where = vars(each).get("__name__") if is_module else getattr(each, "__module__", "")
        return str(where).partition(".")[0] == self._package


def _contents(each: Any) -> Any:
    """It runs none of the object's own code."""
    if type(each) is dict:
        return each.copy()
    return [*gc.get_referents(each), *(dict.keys(each) if issubclass(type(each), dict) else ())]


def _data(contents: Any) -> Any:
    """Without what Python puts into a namespace, such as a submodule or `__annotations__`."""
    if isinstance(contents, list):
        return contents
    return {
        name: each
        for name, each in contents.items()
        if not (type(name) is str and name.startswith("__") and name.endswith("__"))
        and not issubclass(type(each), types.ModuleType)
    }


def _parts(contents: Any) -> Iterable[object]:
    return contents if isinstance(contents, list) else _data(contents).values()


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except Exception:  # Such as two tensors.
        return False
