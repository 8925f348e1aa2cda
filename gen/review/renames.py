"""Finds what a diff only renames, and gives the base the new names, so that this is no change."""

import ast
import contextlib
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gen.review.statements import LITERAL, MEMBER, VARIABLE, Function, Statement, statements
from gen.review.trees import Tree

_NAMED = ("id", "attr", "name", "asname", "arg", "value")  # the fields that may hold a name
_DEFINITION = re.compile(rb"^\s*(?:async )?(?:def|class) (\w+)", re.MULTILINE)


class Versions:
    """A module's statements before and after."""

    def __init__(self, before: ast.Module, after: ast.Module, *, splits_tables: bool) -> None:
        self.old_tree, self._splits_tables = before, splits_tables
        self.before, self.after = (
            statements(t, splits_tables=splits_tables) for t in (before, after)
        )

    def reread(self) -> None:
        """Call this once `old_tree` has been renamed in."""
        self.before = statements(self.old_tree, splits_tables=self._splits_tables)


@dataclass(frozen=True)
class Rename:
    old: str
    new: str


def moved_modules(base: Tree, head: Tree) -> dict[str, str]:
    """Each module that has gone, with a new one that defines mostly the same."""

    def defined(tree: Tree, other: Tree) -> dict[str, set[bytes]]:
        own = sorted(tree.texts.keys() - other.texts.keys())
        return {name: {*_DEFINITION.findall(tree.texts[name])} or {b""} for name in own}

    def likeness(old: str, new: str) -> tuple[float, float]:
        shared = len(gone[old] & fresh[new]) / len(gone[old] | fresh[new])
        return shared, difflib.SequenceMatcher(None, old, new).ratio() if shared > 0.5 else 0

    gone, fresh, moved = defined(base, head), defined(head, base), {}
    for old in gone:
        if fresh and likeness(old, new := max(fresh, key=lambda n: likeness(old, n)))[0] > 0.5:
            moved[old] = new
            del fresh[new]
    return moved


def apply(
    base: Tree, head: Tree, parsed: Mapping[str, Versions], moved: Mapping[str, str]
) -> list[Rename]:
    """Rename in the base's modules. Returns all but the locals, even those left half done."""
    found, defined = {}, set[tuple[str, str]]()
    for module, each in parsed.items():
        if any(old.rpartition(".")[2].encode() in base.texts.get(module, b"") for old in moved):
            _rename(ast.walk(each.old_tree), moved, ("module", "name", "value"))
            each.reread()
        found[module] = pairs = _pairs(
            each.before, each.after, _words(each.before), _words(each.after)
        )
        defined |= {(old, pairs[old]) for old in pairs.keys() & _defined(each)} if pairs else set()
    for module, each in parsed.items():
        if whole := {
            old: new
            for old, new in found[module].items() & defined
            if not (_has(head, old, module) or _has(base, new, module))
        }:
            _rename(ast.walk(each.old_tree), whole, _NAMED)
            each.reread()
        if _rename_locals(each.before, each.after, head):
            each.reread()
    renames = [Rename(old, new) for old, new in sorted(defined)]
    return renames + [Rename(old, new) for old, new in moved.items()]


def _pairs(
    before: Sequence[Statement], after: Sequence[Statement], old: set[str], new: set[str]
) -> dict[str, str]:
    """Names that only one side has, and that stand in the same place of like statements."""
    gone, fresh, pairs = old - new, new - old, dict[str, str]()
    was_like, now_like = [
        [each.without(VARIABLE, MEMBER) for each in side if each.names & names]
        for side, names in ((before, gone), (after, fresh))
    ]
    before = [each for each in before if each.names & gone]
    after = [each for each in after if each.names & fresh]
    matcher = difflib.SequenceMatcher(None, was_like, now_like, autojunk=False)
    for i, j, size in matcher.get_matching_blocks():
        for first, second in zip(before[i : i + size], after[j : j + size], strict=True):
            for was, now in zip(first.tokens, second.tokens, strict=True):
                if was != now and was[1:] in gone and now[1:] in fresh:
                    pairs[was[1:]] = now[1:]
                    gone.remove(was[1:])
                    fresh.remove(now[1:])
    # Two names may also come to stand in one place by chance.
    later = {each.tokens for each in after}

    def is_kept(each: Statement) -> bool:
        return tuple(t[0] + pairs.get(t[1:], t[1:]) for t in each.tokens) in later

    kept = {was: [is_kept(each) for each in before if was in each.names] for was in pairs}
    return {
        was: now
        for was, now in pairs.items()
        if 2 * sum(kept[was]) > len(kept[was]) and not was.endswith("__")
    }


def _rename_locals(before: Sequence[Statement], after: Sequence[Statement], head: Tree) -> bool:
    """Returns whether there were any."""

    def by_function(side: Sequence[Statement]) -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = {}
        for each in side:
            if each.is_code:
                found.setdefault(each.scope, []).append(each)
        return found

    def variables(body: list[Statement]) -> set[str]:
        return {token[1:] for each in body for token in each.tokens if token[0] == VARIABLE}

    later, has_renamed = by_function(after), False
    for scope, old in by_function(before).items():
        new = later.get(scope, old)
        if not variables(old) - variables(new):
            continue
        if not (pairs := _pairs(old, new, variables(old), variables(new))):
            continue
        has_renamed = True
        function = next(each.node for each in old if isinstance(each.node, Function))
        own = pairs.keys() & _locals(function)
        pairs = {was: pairs[was] for was in own if not _is_given_by_name(head, function, was)}
        for body in {each.node for each in old if isinstance(each.node, Function)}:
            nodes = (n for n in ast.walk(body) if n is not body and not isinstance(n, ast.keyword))
            _rename(nodes, pairs, ("id", "arg", "name"))
    return has_renamed


def _locals(function: Function) -> set[str]:
    nodes = list(ast.walk(function))
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    given = {node.arg for node in nodes if isinstance(node, ast.arg)}
    named = {n.name for n in nodes[1:] if isinstance(n, Function | ast.ExceptHandler) and n.name}
    return (stored | given | named) - shared


def _is_given_by_name(tree: Tree, function: Function, parameter: str) -> bool:
    """Whether some call may pass it to the function as a keyword."""
    if not any(node.arg == parameter for node in ast.walk(function) if isinstance(node, ast.arg)):
        return False
    callee = "" if function.name == "__init__" else function.name
    call = re.compile(rf"{callee}\((?:[^()]|\([^()]*\))*?\b{parameter}=".encode())
    return any(call.search(tree.texts[name]) for name in tree.with_word(parameter))


def _rename(nodes: Iterable[Any], pairs: Mapping[str, str], fields: Sequence[str]) -> None:
    for node in nodes:
        for field in fields:
            if isinstance(name := getattr(node, field, None), str) and name in pairs:
                setattr(node, field, pairs[name])


def _words(body: Sequence[Statement]) -> set[str]:
    """Every name, and every string, which `getattr` may take for one."""
    tokens = set[str]().union(*(each.tokens for each in body))
    return {t[1:].strip("'") for t in tokens if t[0] in (VARIABLE, MEMBER, LITERAL)}


def _defined(module: Versions) -> set[str]:
    """The names that it gave, without those of local variables."""
    found = {each.name for each in module.before if not each.is_import}
    for node in ast.walk(module.old_tree):
        if isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.add(node.attr)
    return found


def _has(tree: Tree, name: str, module: str) -> bool:
    """Whether any code has the name. Of a private one, only code that is tied to the module."""
    text, last = tree.texts.get(module, b""), module.rpartition(".")[2]
    for other in tree.with_word(name):
        is_tied = last.encode() in tree.texts[other] or other.rpartition(".")[2].encode() in text
        if is_tied or not name.startswith("_"):
            with contextlib.suppress(SyntaxError, ValueError):
                if name in _words(statements(tree.parse(other), splits_tables=False)):
                    return True
    return False
