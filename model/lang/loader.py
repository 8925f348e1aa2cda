"""Finds a spec by name or path, and runs its source with the parameters fixed."""

import contextlib
import functools
import importlib
import sys
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from model.lang.declarations import Settings, Spec, names
from model.lang.errors import SpecError, UsageError, is_spec_file, unknown
from model.lang.language import loading
from model.lang.records import Record

PACKAGE = "spec"


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path  # holds the spec's modules and its findings.toml
    target: str | Path  # a module's name, or a file

    @property
    def is_bundled(self) -> bool:
        return isinstance(self.target, str)


# For loading a spec again, on another machine.
sources = weakref.WeakKeyDictionary[Spec, Source]()
files_read: dict[Source, set[Path]] = {}


def spec_folder() -> Path:
    return Path(importlib.import_module(PACKAGE).__path__[0])


def bundled() -> list[Source]:
    """One for each folder of spec/connectors that has a spec.py."""
    folders = sorted(path.parent for path in spec_folder().glob("connectors/*/spec.py"))
    return [
        Source(each.name.replace("_", "-"), each, f"{PACKAGE}.connectors.{each.name}.spec")
        for each in folders
    ]


def neighbours(source: Source) -> list[str]:
    """The specs that share a findings.toml with this one."""
    if source.is_bundled:
        return [source.name]
    return sorted(path.stem for path in source.folder.glob("*.py"))


def find(name: str) -> Source:
    if name.endswith(".py"):
        path = Path(name).resolve()
        if not path.is_file():
            raise UsageError(f"{name}: no such file")
        return Source(path.stem, path.parent, path)
    named = {source.name: source for source in bundled()}
    if name not in named:
        raise UsageError(unknown("spec", name, [*named, "FILE.py"]))
    return named[name]


def load(source: Source, settings: Settings | None = None) -> Spec:
    """Run a spec's source with these settings, and return what it declares."""
    spec = Spec(source.name, settings or {})
    sources[spec] = source
    token = loading.set(spec)
    try:
        with _fresh_modules(source), located(str(source.target)):
            module = _execute(source.target)
    finally:
        loading.reset(token)
    for name in spec.settings:
        if name not in spec.parameters:
            raise UsageError(unknown(f"parameter of {source.name}", name, spec.parameters))
    state = getattr(module, "State", None)
    if not (isinstance(state, type) and issubclass(state, Record)):
        raise SpecError("a spec needs a `class State(Record)`", module.__file__)
    spec.state = state._shape
    mentions = [("invariant to prove", name, spec.invariants) for name in spec.proofs]
    mentions += [("unfair action", n, spec.actions) for each in spec.liveness for n in each.unfair]
    for what, name, instances in mentions:
        if name not in spec.without_instances and name not in names(instances):
            raise SpecError(unknown(what, name, names(instances)), module.__file__)
    scenarios = (each.releases for each in spec.scenarios.values())
    for listed in [spec.touring.not_on, spec.touring.also_on, *scenarios]:
        for name in listed or ():
            if name not in spec.releases:
                raise SpecError(unknown("release", name, spec.releases), module.__file__)
    return spec


def _execute(target: str | Path) -> types.ModuleType:
    if isinstance(target, str):
        return importlib.import_module(target)
    module = sys.modules["__kvspec__"] = types.ModuleType("__kvspec__")
    module.__file__ = str(target)
    exec(_compiled(str(target), target.read_bytes()), vars(module))
    return module


class _Loader(SourceFileLoader):
    """Reads each file anew at every load, and compiles it only if its text has changed."""

    def get_code(self, fullname: str) -> types.CodeType:
        return _compiled(self.path, self.get_data(self.path))


@functools.lru_cache(maxsize=1024)
def _compiled(file: str, text: bytes) -> types.CodeType:
    return compile(text, file, "exec", dont_inherit=True)


@dataclass(frozen=True)
class _Finder:
    belongs: Callable[[str], bool]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        found = PathFinder.find_spec(name, path) if self.belongs(name) else None
        if found and type(found.loader) is SourceFileLoader:
            found.loader = _Loader(name, found.loader.path)
        return found


@contextlib.contextmanager
def _fresh_modules(source: Source) -> Iterator[None]:
    """Import the spec's own modules anew, since they read their parameters at import."""

    def take_out() -> dict[str, types.ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if belongs(name)}

    def belongs(name: str) -> bool:
        top = name.partition(".")[0]
        if top in (PACKAGE, "__kvspec__"):
            return True
        if source.is_bundled:
            return False
        return name not in before and (
            (source.folder / f"{top}.py").exists() or (source.folder / top).is_dir()
        )

    before = set(sys.modules)
    imported, search_path = take_out(), list(sys.path)
    finder = _Finder(belongs)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    if isinstance(source.target, Path):
        sys.path.insert(0, str(source.folder))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        files = (getattr(module, "__file__", None) for module in take_out().values())
        files_read.setdefault(source, set()).update(Path(each) for each in files if each)
        sys.modules.update(imported)
        sys.path[:] = search_path


@contextlib.contextmanager
def located(otherwise: str) -> Iterator[None]:
    """Turn whatever a spec's code raises into a SpecError at the spec's own line."""
    try:
        yield
    except SyntaxError as error:
        place = f"{error.filename}:{error.lineno}" if error.filename else otherwise
        raise SpecError(error.msg, place) from error
    except (Exception, SystemExit) as error:
        if isinstance(error, UsageError) and (type(error) is UsageError or vars(error)["place"]):
            raise
        problem = str(error)
        if not isinstance(error, SpecError):
            problem = traceback.format_exception_only(error)[-1].strip()
        places = [
            f"{frame.filename}:{frame.lineno}"
            for frame in traceback.extract_tb(error.__traceback__)
            if is_spec_file(frame.filename)
        ]
        raise SpecError(problem, places[-1] if places else otherwise) from error
