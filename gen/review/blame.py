"""Keeps what comes of the rig's own gaps from being taken for the change's fault."""

import ast
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from gen.review.edits import Edits
from gen.review.observations import Observation, Run
from gen.review.renames import Rename
from gen.run import harm

_RIG = Path(__file__).parents[1] / "rig"
# A change to these may give a connector something new at its start, which the rig does not.
_STOOD_IN_FOR = ("vllm.v1.worker.", "vllm.v1.executor.", "vllm.platforms.")


def excusing_renames(edits: Edits) -> list[Rename]:
    return edits.renames if edits.only_renames else _names_the_rig_needs(edits.renames)


def may_stop_it_starting(edits: Edits, run: Run) -> bool:
    """Whether its error came from changed code, and the rig is not out of date for all it shows."""
    changed = {need.module for need in edits.needs} | {s.partition(":")[0] for s in edits.scopes}
    changed |= {path.removesuffix(".py").replace("/", ".") for path in edits.unreadable}
    if any(each.startswith(_STOOD_IN_FOR) for each in changed - {*run.raised_in}):
        return False
    return not (changed.isdisjoint(run.raised_in) or excusing_renames(edits))


def _names_the_rig_needs(renames: Sequence[Rename]) -> list[Rename]:
    """Those whose old name alone the rig has. It may do without, as it does on an old release."""
    if not renames:
        return []
    paths = [*_RIG.rglob("*.py"), _RIG.with_name("events") / "scheduler.py"]
    trees = (ast.parse(path.read_bytes()) for path in paths)
    words = {word for tree in trees for node in ast.walk(tree) for word in _quiet_uses(node)}
    parts = {part for word in words for part in re.split(r"[./]", word)}

    def has(name: str) -> bool:
        if "." not in name:
            return name in parts
        path = name.removeprefix("vllm.").replace(".", "/")
        return any(name in word or f"{path}.py" in word for word in words)

    return [each for each in renames if has(each.old) and not has(each.new)]


def _quiet_uses(node: ast.AST) -> list[str]:
    """The names that raise no error here if vLLM no longer has them."""
    match node:
        case ast.Constant(str(text)) if " " not in text:
            return [text]
        case ast.Attribute(owner, name, ast.Store()) if ast.unparse(owner) != "self":
            return [name]
        case ast.Call(ast.Name("call_with_known"), _, keywords):
            return [each.arg or "" for each in keywords]
        case ast.ClassDef(bases=[_, *_], body=body):
            return [each.name for each in body if isinstance(each, ast.FunctionDef)]
    return []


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
