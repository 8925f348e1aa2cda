"""Keeps the IR of the bundled specs, since translating them takes longer than searching them.

Another spec may read anything, so it is translated each time. Either is compared with CPython.
"""

import ast
import functools
import hashlib
import sys
from pathlib import Path

from model.compiler import compile_spec, ir, stored
from model.lang import imports, loader
from model.lang.declarations import Spec
from model.run import caches

# Through these a spec reads nothing but its settings.
_CLOSED = frozenset({
    "__future__", "collections", "dataclasses", "enum", "functools", "itertools", "math", "model",
    "spec", "typing",
})  # fmt: skip
_OPEN = frozenset({"__builtins__", "__import__", "eval", "exec", "input", "open"})
_READ_TABLES = ("spec.frame.glossary", "spec.frame.releases")
_TABLES = ("releases.toml", "connectors/*/connector.toml")
_CHECKER = caches.digest_of(Path(__file__).parents[1].rglob("*.py"))  # before anyone edits it


def translate(spec: Spec, with_goals: bool = False, with_lemmas: bool = False) -> ir.Program:
    if not (sources := _sources(spec)):
        return compile_spec(spec, with_goals, with_lemmas)
    origin = f"{sys.version} {_CHECKER} {sources} {spec.values} {with_goals} {with_lemmas}"
    made: list[ir.Program] = []

    def make() -> bytes:
        made.append(compile_spec(spec, with_goals, with_lemmas))
        return stored.dumps(made[0])

    data = caches.cached(origin, make, "programs")
    program = made[0] if made else stored.loads(data, spec)
    object.__setattr__(program, "origin", origin)
    return program


def _sources(spec: Spec) -> str | None:
    """A digest of all that the spec has read, if that is known."""
    if not (modules := loader.texts.get(spec)):
        return None
    digest = hashlib.sha256()
    for name, (file, text) in modules.items():
        # After an edit, the compiler would read another text than the one that was run.
        if text != imports.text_of(file) or not (name in _READ_TABLES or _is_closed(text)):
            return None
        digest.update(f"\0{file}\0".encode(errors="surrogateescape") + text)
    folder = Path(modules[loader.PACKAGE][0]).parent
    tables = caches.digest_of(path for pattern in _TABLES for path in folder.glob(pattern))
    return f"{spec.name} {digest.hexdigest()} {tables}"


@functools.cache
def _is_closed(text: bytes) -> bool:
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import(names=names):
                if not _CLOSED.issuperset(each.name.partition(".")[0] for each in names):
                    return False
            case ast.ImportFrom(module=str(module), level=0):
                if module.partition(".")[0] not in _CLOSED:
                    return False
            case ast.Name(id=name) if name in _OPEN:
                return False
    return True
