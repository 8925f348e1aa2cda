"""Finds the one function that a small diff changes: whatever differs then has one cause."""

import ast
from collections.abc import Iterator, Sequence

from gen.review.trees import Tree

MAX_MODULES = 10  # Comments may change in several. More is no small diff, and slow to parse.


def only_edit(base: Tree, head: Tree, modules: Sequence[str]) -> str | None:
    """The one changed function, as module:Class.method. Comments and imports do not count."""
    if len(modules) > MAX_MODULES:
        return None
    try:
        before, after = (
            {part for name in modules for part in _parts(ast.parse(tree.source(name)), f"{name}:")}
            for tree in (base, head)
        )
    except (OSError, SyntaxError, ValueError):
        return None
    changed = {name for name, _ in before ^ after}
    return changed.pop().rstrip(":.") if len(changed) == 1 else None


def _parts(scope: ast.Module | ast.ClassDef, prefix: str) -> Iterator[tuple[str, str]]:
    rest: list[ast.AST] = []
    if isinstance(scope, ast.ClassDef):
        rest += [*scope.decorator_list, *scope.bases, *scope.keywords]
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _parts(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield prefix + node.name, ast.dump(node)
        elif not isinstance(node, ast.Import | ast.ImportFrom):
            rest.append(node)
    yield prefix, "".join(map(ast.dump, rest))
