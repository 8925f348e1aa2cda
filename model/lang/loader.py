"""Finds a spec by name or path, and runs its source with the parameters fixed."""

import contextlib
import importlib
import sys
import traceback
import types
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from model.lang import imports
from model.lang.declarations import Settings, Spec, names
from model.lang.errors import SpecError, UsageError, is_spec_file, unknown
from model.lang.imports import PACKAGE as PACKAGE
from model.lang.language import loading
from model.lang.records import Record
from model.lang.slips import refuse_slips


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path  # holds the spec's modules and its findings.toml
    target: str | Path  # a module's name, or a file

    @property
    def is_bundled(self) -> bool:
        return isinstance(self.target, str)


class ModuleRun(NamedTuple):
    file: str
    text: bytes
    tables: list[str] | None  # Its TABLES_READ, which must have the text of all that it has read.


# For loading a spec again, on another machine.
sources = weakref.WeakKeyDictionary[Spec, Source]()
files_read: dict[Source, set[Path]] = {}
modules_run = weakref.WeakKeyDictionary[Spec, list[ModuleRun]]()  # for each bundled spec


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
    file = source.target if isinstance(source.target, Path) else None
    modules: list[types.ModuleType] = []
    loading.append(spec)
    try:
        with imports.fresh_modules(file, modules), located(str(source.target)):
            module = _execute(source.target)
    finally:
        loading.pop()
        tables = {str(each.__file__): vars(each).get("TABLES_READ") for each in modules}
        (read := files_read.setdefault(source, set())).update(map(Path, tables))
    if source.is_bundled:
        modules_run[spec] = [ModuleRun(at, imports.text_of(at), tables[at]) for at in tables]
    refuse_slips(spec, file, read)
    for name in spec.settings:
        if name not in spec.parameters:
            raise UsageError(unknown(f"parameter of {source.name}", name, spec.parameters))
    state = getattr(module, "State", None)
    if not (isinstance(state, type) and issubclass(state, Record)):
        raise SpecError("a spec needs a `class State(Record)`", module.__file__)
    spec.state = state._shape
    mentions = [("invariant to prove", name, spec.invariants) for name, _ in spec.proofs]
    mentions += [("unfair action", n, spec.actions) for each in spec.liveness for n in each.unfair]
    mentions += [("action", name, spec.actions) for name in spec.touring.must_finish]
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
    module = sys.modules[imports.MAIN] = types.ModuleType(imports.MAIN)
    module.__file__, module.__package__ = str(target), imports.package_of(target)[1]
    exec(imports.code_of(str(target)), vars(module))
    return module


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
