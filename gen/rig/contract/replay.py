"""Takes a test's steps again, with other requests."""

import contextlib
from typing import Any

from gen.rig.cluster import Cluster
from gen.rig.errors import RigError
from gen.run.neighbours.schedules import parse


def under_other_names(cluster: Cluster, steps: list[str], names: list[str]) -> list[str]:
    """`steps` are as the journal has them. Returns the new names of those that were sent."""
    new = {name: f"{name}-again{len(cluster.router.routes)}" for name in names}

    def renamed(given: Any) -> Any:
        return new.get(given, given) if isinstance(given, str) else given

    # A hand-written test may have a step that has no literal, or that cannot be taken twice.
    with contextlib.suppress(SyntaxError, ValueError, RigError):
        for text in steps:
            if not text.startswith(("cluster.start(", "cluster.settle(")):
                step = parse(text)
                part = cluster if step.actor == cluster.name else getattr(cluster, step.actor)
                named = {renamed(key): renamed(each) for key, each in step.keywords.items()}
                getattr(part, step.method)(*map(renamed, step.arguments), **named)
    return [name for name in new.values() if name in cluster.router.routes]
