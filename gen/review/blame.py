"""Keeps what comes of the rig's own gaps from being taken for the change's fault."""

import ast
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from gen.review.observations import Observation
from gen.review.renames import Rename
from gen.run import harm

_RIG = Path(__file__).parents[1] / "rig"


def names_the_rig_needs(renames: Sequence[Rename]) -> list[Rename]:
    """Those whose old name alone the rig has. It may do without, as it does on an old release."""
    if not renames:
        return []
    nodes = [node for path in _RIG.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    fields = ("attr", "name", "arg", "module", "value")
    words = {value for n in nodes for f in fields if isinstance(value := getattr(n, f, None), str)}
    words = {word for word in words if " " not in word}
    parts = {part for word in words for part in re.split(r"[./]", word)}

    def has(name: str) -> bool:
        if "." not in name:
            return name in parts
        path = name.removeprefix("vllm.").replace(".", "/")
        return any(name in word or f"{path}.py" in word for word in words)

    return [each for each in renames if has(each.old) and not has(each.new)]


def excused(
    head: Observation, base: Observation, renamed: Sequence[Rename], usual: Collection[str]
) -> Observation:
    """If the head breaks something new where the rig fell short, the test could not be run.

    The `usual` gaps are those that the base meets too.
    """
    causes = [f"the rig may know {each.new} only by its old name, {each.old}" for each in renamed]
    causes += [each for each in head.gaps if each not in usual]
    if not causes or not harm.beyond(head.all_violations, base.all_violations):
        return head
    return Observation(test=head.test, error=causes[0])
