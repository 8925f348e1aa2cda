"""Takes a test's steps again, with other requests."""

import ast
import contextlib
from typing import Any

from gen.rig.cluster import Cluster
from gen.rig.errors import RigError


def under_other_names(cluster: Cluster, steps: list[str], names: list[str]) -> list[str]:
    """`steps` are as the journal has them. Returns the new names of those that were sent."""
    new = {name: f"{name}-again{len(cluster.router.routes)}" for name in names}

    def value(node: ast.expr) -> Any:
        given = ast.literal_eval(node)
        return new.get(given, given) if isinstance(given, str) else given

    # A hand-written test may have a step that has no literal, or that cannot be taken twice.
    with contextlib.suppress(SyntaxError, ValueError, RigError):
        for text in steps:
            match ast.parse(text, mode="eval").body:
                case ast.Call(ast.Attribute(ast.Name(actor), step), arguments, keywords):
                    if step not in ("start", "settle"):
                        part = cluster if actor == cluster.name else getattr(cluster, actor)
                        named = {new.get(str(k.arg), str(k.arg)): value(k.value) for k in keywords}
                        getattr(part, step)(*map(value, arguments), **named)
    return [name for name in new.values() if name in cluster.router.routes]
