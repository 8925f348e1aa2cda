"""Lists the mutants of a function, and makes each."""

import ast
import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from tests.bench.mutation import scope

Position = tuple[int, int]


@dataclass(frozen=True)
class Site:
    operator: str  # drop, flip or swap
    position: Position  # of the statement, or of the condition
    statement: Position  # a test that never starts this statement cannot tell the difference
    text: str


def position(node: ast.stmt | ast.expr) -> Position:
    return node.lineno, node.col_offset


def sites(function: ast.FunctionDef) -> list[Site]:
    """None removes or delays a local's first assignment: any test would catch the NameError."""
    known = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    first = set()
    for name in sorted(_names(function, ast.Store), key=position):
        if name.id not in known:
            known.add(name.id)
            first.add(name)
    return list(_sites(function.body, first))


def _sites(block: list[ast.stmt], first: set[ast.Name]) -> Iterator[Site]:
    kept, following = scope.kept(block), dict(itertools.pairwise(block))
    for statement in kept:
        here, inner = position(statement), scope.blocks(statement)
        for test in _conditions(statement):
            if scope.truth(test) is None and not isinstance(test, ast.Constant):
                yield Site("flip", position(test), here, ast.unparse(test))
        for each in inner:
            yield from _sites(each, first)
        if inner:
            continue
        introduced = {name.id for name in _names(statement, ast.Store) if name in first}
        if not introduced:
            yield Site("drop", here, here, ast.unparse(statement))
        after = following.get(statement)
        if (
            after in kept
            and _are_calls(statement, after)
            and introduced.isdisjoint(name.id for name in _names(after, ast.Load))
        ):
            yield Site("swap", here, here, f"{ast.unparse(statement)} <-> {ast.unparse(after)}")


def _names(tree: ast.AST, context: type) -> list[ast.Name]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, context)]


def _conditions(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.If | ast.While):
        return [statement.test]
    inside = [] if scope.blocks(statement) else list(ast.walk(statement))
    return [node.test for node in inside if isinstance(node, ast.IfExp)] + [
        test for node in inside if isinstance(node, ast.comprehension) for test in node.ifs
    ]


def _are_calls(*statements: ast.stmt) -> bool:
    """One at least must be made for its effect: the order of two look-ups cannot matter."""
    return any(isinstance(each, ast.Expr) for each in statements) and all(
        isinstance(each, ast.Expr | ast.Assign) and isinstance(each.value, ast.Call)
        for each in statements
    )


def places(function: ast.FunctionDef) -> dict[Position, tuple[list[ast.stmt], ast.stmt]]:
    """Each statement, with the block that it is in."""
    return {
        position(statement): (block, statement)
        for node in ast.walk(function)
        for _, block in ast.iter_fields(node)
        if isinstance(block, list)
        for statement in block
        if isinstance(statement, ast.stmt)
    }


def mutated(function: ast.FunctionDef, site: Site) -> ast.FunctionDef:
    function = copy.deepcopy(function)
    block, statement = places(function)[site.statement]
    index = block.index(statement)
    if site.operator == "drop":
        block[index] = ast.copy_location(ast.Pass(), statement)
    elif site.operator == "swap":
        block[index : index + 2] = block[index + 1], statement
    else:
        (test,) = (each for each in _conditions(statement) if position(each) == site.position)
        _Flip(test).visit(statement)
    return function


class _Flip(ast.NodeTransformer):
    def __init__(self, test: ast.expr) -> None:
        self._test = test

    def visit(self, node: ast.AST) -> ast.AST:
        if node is self._test:
            return ast.copy_location(ast.UnaryOp(ast.Not(), node), node)
        return self.generic_visit(node)
