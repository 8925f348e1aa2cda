"""Refuses what reads as a declaration, and that Python's own rules would leave without effect."""

import ast
import functools
import types
from pathlib import Path

from model.lang import imports
from model.lang.declarations import Spec
from model.lang.errors import SpecError

_DECORATORS = frozenset({
    "action", "initial", "invariant", "lemma", "liveness", "sometimes", "terminal", "view",
})  # fmt: skip
_CALLS = _DECORATORS | {"prove", "release", "scenario", "touring"}


def refuse_slips(spec: Spec, file: Path | None, imported: set[Path]) -> None:
    for use in spec.uses:
        if not use.is_applied and use.decorator() is None:
            raise SpecError("this decorates nothing; is the @ missing?", use.place)
        for name, (values, length) in use.growable.items():
            if len(values) != length:
                raise SpecError(f"{name}= is changed after this has taken its values", use.place)
    _refuse_outer_decorators(spec)
    if file:
        declared = {each.function.__code__.co_firstlineno for each in spec.declarations}
        for line, why in _never_run(imports.text_of(str(file))):
            if line not in declared:
                raise SpecError(f"this is never declared, since {why}", f"{file}:{line}")
        for path in sorted(each for each in {file, *imported} if each.suffix == ".py"):
            for line, what in _declared_twice(imports.text_of(str(path))):
                raise SpecError(f"{what} is declared twice", f"{path}:{line}")


def _refuse_outer_decorators(spec: Spec) -> None:
    """A decorator that is written above `@action` wraps the function after it was declared."""
    declared = [each.function for each in spec.declarations]
    for each in spec.declarations:
        named = each.function.__globals__.get(each.name)
        if isinstance(named, types.FunctionType) and named not in declared:
            is_inside = types.CellType(each.function) in (named.__closure__ or ())
            if is_inside or vars(named).get("__wrapped__") is each.function:
                problem = f"{each.name} is declared without its outer decorator; swap the two"
                raise SpecError(problem, each.place)


@functools.lru_cache(maxsize=1024)
def _declared_twice(text: bytes) -> list[tuple[int, str]]:
    """A Record's fields, and State unless the second extends the first."""
    if b"Record" not in text:
        return []
    tree, records = ast.parse(text), {"Record"}
    states = [each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == "State"]
    found = [(s.lineno, "State") for s in states[1:] if "State" not in map(ast.unparse, s.bases)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and records & {
            ast.unparse(base).rpartition(".")[2] for base in node.bases
        }:
            records.add(node.name)
            fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
            names = [ast.unparse(each.target) for each in fields]
            again = (n for n, name in enumerate(names) if name in names[:n])
            found += [(fields[n].lineno, f"field {names[n]}") for n in again]
    return found


@functools.lru_cache(maxsize=16)
def _never_run(text: bytes) -> list[tuple[int, str]]:
    tree, found = ast.parse(text), []
    read = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree)}
    own = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    for node in tree.body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            why, words = "the checker imports a spec", _CALLS - own
        elif isinstance(node, ast.FunctionDef) and not (node.decorator_list or node.name in read):
            why, words = f"nothing calls {node.name}", frozenset()
        else:
            continue
        for inner in (each for statement in node.body for each in ast.walk(statement)):
            for each in getattr(inner, "decorator_list", ()):
                if getattr(getattr(each, "func", each), "id", None) in _DECORATORS:
                    found.append((each.lineno, why))
            if isinstance(inner, ast.Call) and getattr(inner.func, "id", None) in words:
                found.append((inner.lineno, why))
    return found
