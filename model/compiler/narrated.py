"""Refuses an effect in the arguments of `say` and its like, which are not compiled."""

import ast
import copy
from collections.abc import Callable
from typing import Any

from model.compiler.effects import Effects
from model.compiler.memory import Effect
from model.compiler.syntax import place_of
from model.compiler.world import Unreachable
from model.lang.errors import SpecError

_BINDERS = (ast.DictComp, ast.GeneratorExp, ast.Lambda, ast.ListComp, ast.SetComp)


def refuse_effects(
    call: ast.Call,
    effects: Effects,
    look_up: Callable[[str], Any],
    translate: Callable[[ast.expr], Any],
) -> None:
    """`translate` evaluates an expression, and raises Effect if it does more than read."""
    if not effects.of_code(call, look_up):
        return
    # The search goes by names, and takes every branch. What translates can be judged exactly.
    values: dict[str, Any] = {}

    def reduced(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Attribute | ast.Call | ast.Subscript) and node is not call:
            try:
                values[ast.unparse(node)] = translate(node)
                return ast.Name(ast.unparse(node), ast.Load())
            except Effect:
                problem = f"`{ast.unparse(node)}` does more than read the state"
                raise SpecError(f"{problem}; call it beforehand", place_of(node)) from None
            except (Exception, Unreachable):
                pass
        if isinstance(node, _BINDERS):
            return node
        node = copy.copy(node)
        for field, old in ast.iter_fields(node):
            if isinstance(old, list):
                setattr(node, field, [each and reduced(each) for each in old])
            elif isinstance(old, ast.AST):
                is_method = field == "func" and isinstance(old, ast.Attribute)
                setattr(node, field, method(old) if is_method else reduced(old))
        return node

    def method(node: Any) -> Any:
        """A method keeps its name, by which it is judged."""
        node = copy.copy(node)
        node.value = reduced(node.value)
        return node

    rest = reduced(call)
    if found := effects.of_code(
        rest, lambda name: values[name] if name in values else look_up(name)
    ):
        where = f" at {found.place}" if found.place not in (None, place_of(call)) else ""
        raise SpecError(
            f"an argument does more than read the state: it {found.what}{where}; do that beforehand"
        )
