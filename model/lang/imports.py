"""Imports a spec's modules anew at each load, since they declare and read parameters at import."""

import contextlib
import functools
import sys
import sysconfig
import types
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from model.lang.language import declaring_packages

PACKAGE = "spec"
MAIN = "__kvspec__"  # the name of a spec that is given as a file

_SHARED = ("__main__", "model")
_STDLIB = Path(sysconfig.get_path("stdlib"))
_texts: dict[str, bytes] = {}


def text_of(file: str) -> bytes:
    """A file as it was last run, whatever an editor has saved since. Empty if there is none."""
    if file not in _texts:
        _texts[file] = Path(file).read_bytes() if Path(file).is_file() else b""
    return _texts[file]


def code_of(file: str) -> types.CodeType:
    """Read a file anew, and compile it only if its text has changed."""
    _texts[file] = Path(file).read_bytes()
    return _compiled(file, _texts[file])


@functools.lru_cache(maxsize=1024)
def _compiled(file: str, text: bytes) -> types.CodeType:
    return compile(text, file, "exec", dont_inherit=True, optimize=0)


def is_installed_library(function: types.FunctionType) -> bool:
    top = function.__globals__.get("__name__", "").partition(".")[0]
    is_specs = top in (PACKAGE, MAIN) or top in declaring_packages
    return not (is_specs or _is_loose(function.__code__.co_filename))


def package_of(file: Path) -> tuple[Path, str]:
    """The folder from which a file's package is imported, and that package's name, if any."""
    root = file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root, ".".join(file.parent.relative_to(root).parts)


@contextlib.contextmanager
def fresh_modules(file: Path | None, run: list[types.ModuleType]) -> Iterator[None]:
    """Within the block none of the spec's modules has been imported yet. `run` gets them after it.

    Without a file, the spec is a bundled one.
    """
    finder = _Finder(file)
    imported, search_path = finder.take_out(), list(sys.path)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    if file:
        sys.path[:] = [str(file.parent), *sys.path, str(package_of(file)[0])]
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        run += (each for each in finder.take_out().values() if vars(each).get("__file__"))
        sys.modules.update(imported)
        sys.path[:] = search_path


class Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> types.CodeType:
        return code_of(self.path)


class _Finder:
    """Knows which packages are the spec's own.

    Those are the ones beside it, the ones that have declared something, and all that are not
    installed, since a constant may come from a parameter. Native code can be imported only once.
    """

    def __init__(self, file: Path | None) -> None:
        self._is_bundled = file is None
        self._beside = _modules_in(file.parent) - {file.stem} if file else set()

    def _is_own(self, top: str, location: str | None) -> bool:
        if top in (PACKAGE, MAIN):
            return True
        if self._is_bundled or top in _SHARED:
            return False
        return top in self._beside or top in declaring_packages or _is_loose(location)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        found = PathFinder.find_spec(name, path)
        if not found or not self._is_own(name.partition(".")[0], found.origin):
            return None
        if type(found.loader) is SourceFileLoader:
            found.loader = Loader(name, found.loader.path)
        return found

    def take_out(self) -> dict[str, types.ModuleType]:
        modules = {name: each for name, each in list(sys.modules.items()) if each is not None}
        tops = {PACKAGE, MAIN}
        if not self._is_bundled:
            places = ((name, _location(each)) for name, each in modules.items() if "." not in name)
            own = tops | {top for top, at in places if at and self._is_own(top, at)}
            modules = {n: each for n, each in modules.items() if n.partition(".")[0] in own}
            native = {name for name, each in modules.items() if _is_native(_location(each))}
            with_native = {name.partition(".")[0] for name in native}
            tops |= own - (with_native - {*self._beside, *declaring_packages})
            modules = {name: each for name, each in modules.items() if name not in native}
        return {name: sys.modules.pop(name) for name in modules if name.partition(".")[0] in tops}


def _modules_in(folder: Path) -> set[str]:
    return {each.stem for each in folder.glob("*.py")} | {
        each.parent.name for each in folder.glob("*/__init__.py")
    }


def _location(module: object) -> str | None:
    """Its file, or the folder of a namespace package. One that is part of Python has neither."""
    # Not getattr, which would wake a lazy module.
    found = issubclass(type(module), types.ModuleType) and object.__getattribute__(
        module, "__dict__"
    )
    if not found or getattr(found.get("__spec__"), "origin", None) in ("built-in", "frozen"):
        return None
    return found.get("__file__") or next(iter(found.get("__path__", ())), None)


def _is_native(location: str | None) -> bool:
    return bool(location and location.endswith(tuple(EXTENSION_SUFFIXES)))


@functools.cache
def _is_loose(location: str | None) -> bool:
    """Whether it is neither in the standard library nor installed."""
    if not location:
        return False
    is_installed = {"site-packages", "dist-packages"} & set(Path(location).parts)
    return not (is_installed or Path(location).is_relative_to(_STDLIB))
