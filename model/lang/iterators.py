"""Finds an iterator that a declaration shares with other code, which may take some of its values.

No iterator says how far it has been read, so this counts the places that read its names.
"""

import dis
import gc
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from typing import Any

_Scope = tuple[Mapping[str, Any], types.CodeType, tuple[str, ...]]  # and its instructions' suffixes
_GLOBAL, _LOCAL, _ATTRIBUTE = ("_NAME", "_GLOBAL"), ("_FAST", "_DEREF"), ("_ATTR",)


def shared_name(values: Iterator[Any]) -> str | None:
    """The name of this iterator, or of one that it draws on, if more than one place reads it."""
    scopes = list(_scopes())
    scopes += [
        (vars(each), code, _ATTRIBUTE)
        for held, code, _ in scopes
        for each in held.values()
        if isinstance(each, type | types.ModuleType)
    ]
    for each in _sources(values, set()):
        named = [(name, code, how) for held, code, how in scopes for name in _names(each, held)]
        uses = [_uses(*place) for place in set(named)]
        if sum(reads for reads, _ in uses) > max([1, *(stores for _, stores in uses)]):
            return named[0][0]
    return None


def _sources(values: object, seen: set[int]) -> Iterator[object]:
    seen.add(id(values))
    if isinstance(values, Iterator):
        yield values
    for each in gc.get_referents(values):
        if isinstance(each, Iterator | tuple | types.CellType) and id(each) not in seen:
            yield from _sources(each, seen)


def _scopes() -> Iterator[_Scope]:
    """The spec's modules, and its functions that are running."""
    from model.lang import imports  # It imports the language, which imports this.

    for module in list(sys.modules.values()):
        if type(module) is types.ModuleType and isinstance(module.__loader__, imports.Loader):
            yield vars(module), imports.code_of(module.__loader__.path), _GLOBAL
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module_name = frame.f_globals.get("__name__", "")
        if module_name == "model.lang.loader":
            break
        if frame.f_locals is not frame.f_globals:
            if not module_name.startswith("model.lang."):
                yield frame.f_locals, frame.f_code, _LOCAL
        elif module_name == imports.MAIN:
            yield frame.f_globals, frame.f_code, _GLOBAL


def _names(value: object, held: Mapping[str, Any]) -> set[str]:
    return {name for name, each in held.items() if each is value}


def _uses(name: str, code: types.CodeType, suffixes: tuple[str, ...]) -> tuple[int, int]:
    """How many places read the name, and how many give it a value."""
    found = [
        each.opname
        for each in _instructions(code)
        if each.argval == name and each.opname.endswith(suffixes)
    ]
    reads, stores = (sum(each.startswith(kind) for each in found) for kind in ("LOAD", "STORE"))
    return reads, stores


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _instructions(each)
