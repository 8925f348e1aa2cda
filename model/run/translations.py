"""Keeps the IR of the bundled specs, since translating them takes longer than searching them.

Another spec may read anything, so it is translated each time.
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

_PURE_IMPORTS = frozenset({
    "__future__", "collections", "dataclasses", "enum", "functools", "itertools", "math", "model",
    "spec", "typing",
})  # fmt: skip
# A set's order is another in each process.
_IMPURE_NAMES = frozenset({
    "__builtins__", "__import__", "eval", "exec", "frozenset", "hash", "id", "input", "open", "set",
})  # fmt: skip
# At import, so that it is of the code that runs, whatever an editor saves later.
_CHECKER_DIGEST = caches.digest_of(Path(__file__).parents[1].rglob("*.py"))


def translate(spec: Spec, with_goals: bool = False, with_lemmas: bool = True) -> ir.Program:
    """As `compile_spec`."""
    if not (sources := _sources(spec)):
        return compile_spec(spec, with_goals, with_lemmas)
    inputs = f"{sys.version} {_CHECKER_DIGEST} {sources} {spec.values} {with_goals} {with_lemmas}"
    data = caches.cached(
        inputs, lambda: stored.dumps(compile_spec(spec, with_goals, with_lemmas)), "programs"
    )
    program = stored.loads(data, spec)
    object.__setattr__(program, "origin", inputs)
    return program


def _sources(spec: Spec) -> str | None:
    """A digest of all that the spec has read, if that is known."""
    if not (modules := loader.modules_run.get(spec)):
        return None
    digest = hashlib.sha256(spec.name.encode())
    for file, text, tables in modules:
        # After an edit, the compiler would read another text than the one that was run.
        if text != imports.text_of(file) or (tables is None and not _is_pure(text)):
            return None
        digest.update(b"\0%a\0%a\0%b" % (file, tables, text))
    return digest.hexdigest()


@functools.cache
def _is_pure(text: bytes) -> bool:
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import(names=names):
                if not _PURE_IMPORTS.issuperset(each.name.partition(".")[0] for each in names):
                    return False
            case ast.ImportFrom(module=str(module), level=0):
                if module.partition(".")[0] not in _PURE_IMPORTS:
                    return False
            case ast.Name(id=name) if name in _IMPURE_NAMES:
                return False
            case ast.Set() | ast.SetComp():
                return False
    return True
