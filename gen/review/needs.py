"""What the tests must be seen to do, for a change to a module to count as tested."""

import ast
import difflib
import enum
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gen.review import conditions, ordering
from gen.review.probes import Event, fact
from gen.review.reach import is_named_for_it
from gen.review.statements import LITERAL, MEMBER, VARIABLE, Function, Statement

_ENTERED = (Function, ast.ExceptHandler, ast.match_case)
_LOOPS = (ast.For, ast.AsyncFor)
_PURE = {"len", "str", "repr", "list", "sorted", "type", "keys", "values", "join", "format"}


class Unit(enum.StrEnum):
    STATEMENT = "statement"
    BRANCH = "branch"
    VALUE = "value"  # That it was read does not show that no input tells it from the old one.


@dataclass(frozen=True)
class Need:
    side: str  # "head", or "base" for what the diff removes
    module: str
    scope: str
    line: int
    unit: Unit
    facts: tuple[int, ...]  # Any one of them meets it.
    unmet: str  # what to say otherwise
    subject: str = ""  # of which to say it, if not of the whole line


@dataclass(frozen=True)
class Version:
    """A module on one side."""

    side: str
    module: str
    body: Sequence[Statement]

    def need(self, at: Statement, unit: Unit, node: Any, events: Sequence[int], unmet: str) -> Need:
        facts = tuple(fact(self.module, node, event) for event in events)
        line = getattr(node, "pattern", node).lineno
        return Need(self.side, self.module, at.scope, line, unit, facts, unmet)

    def to_run(self, each: Statement) -> Need:
        is_header = isinstance(each.node, (*_ENTERED, *_LOOPS))
        event = Event.ENTERED if is_header else Event.RAN
        return self.need(each, Unit.STATEMENT, each.node, [event], "did not run")

    def to_take(self, each: Statement, part: conditions.Part) -> Iterator[Need]:
        for events, unmet in part.ways:
            need = self.need(each, Unit.BRANCH, part.node, events, unmet)
            yield replace(need, subject=ast.unparse(part.node))

    def as_reader(self, each: Statement, name: str) -> Iterator[Need]:
        """The needs of an unchanged statement that uses something that has changed."""
        yield replace(self.to_run(each), unmet=f"uses {name}, and did not run")
        for part in conditions.parts(each):
            if {VARIABLE + name, MEMBER + name} & {*part.key}:
                yield from self.to_take(each, part)


OfValue = Callable[[Version, Statement | None, Statement], Iterable[Need]]


class Change:
    """The statements that differ between two versions of a module."""

    def __init__(self, before: Version, after: Version) -> None:
        self.before, self.after = before, after
        self._old, self._new = _by_scope(before.body), _by_scope(after.body)
        self._removed: dict[str, list[Statement]] = {}
        self._added: dict[str, list[Statement]] = {}
        self._moved: set[Statement] = set()  # into or out of a block
        self._unordered: set[Statement] = set()  # of the base, which a lock or a wait protected
        for scope in self._new | self._old:
            self._compare(scope, self._old.get(scope, []), self._new.get(scope, []))
        changed = (
            [s for body in own.values() for s in body] for own in (self._removed, self._added)
        )
        self._unordered.update(ordering.dropped(*changed))
        self._keys = {
            side: {part.key for body in own.values() for s in body for part in conditions.parts(s)}
            for side, own in (("base", self._removed), ("head", self._added))
        }

    @property
    def scopes(self) -> list[str]:
        return list(self._added)

    def is_only_import(self, scope: str) -> bool:
        return all(each.is_import for each in self._removed[scope] + self._added[scope])

    def needs(self, scope: str, of_value: OfValue) -> Iterator[Need]:
        removed, added = self._removed[scope], self._added[scope]
        for version, own, other in ((self.after, added, "base"), (self.before, removed, "head")):
            for each in own:
                if self._must_run(each, version):
                    yield version.to_run(each)
                for part in conditions.parts(each):
                    if part.is_of_statement or part.key not in self._keys[other]:
                        yield from version.to_take(each, part)
                if each in self._moved and each.parent:
                    for part in conditions.parts(each.parent):
                        if part.is_of_statement:
                            yield from version.to_take(each.parent, part)
        told_apart = set()
        for each, part in conditions.boundaries(removed, added, _integers(self._old, self._new)):
            told_apart.add(each)
            yield from self.after.to_take(each, part)
        for was, each in self._with_other_values(scope):
            if each not in told_apart:
                yield from of_value(self.after, was, each)
        for each in (each for each in self._old.get(scope, ()) if each in self._unordered):
            why = "was ordered by a lock or a wait, and a test's steps are atomic"
            yield self.before.need(each, Unit.VALUE, each.node, [], why)

    def affects_users(self, scope: str) -> bool:
        """Whether the unchanged statements that name this scope may now do something else."""
        removed, added = self._removed[scope], self._added[scope]
        first = (removed + added)[0]
        if not first.name or first.is_entry:
            return False
        if scope not in self._old:  # It may hide what a class inherits.
            return bool(first.owner) and not first.is_code and first.tokens[0] == "="
        # Parameters that have defaults may be added.
        old = {each.tokens for each in removed if _is_definition(each)}
        optional = {each.tokens[0] for each in added if each.is_default and each.is_code}
        optional -= {token for header in old for token in header}
        new = {tuple(t for t in each.tokens if t not in optional) for each in added}
        lost = {s.tokens[0] for s in removed if s.is_default} - {s.tokens[0] for s in added}
        return bool(old - new or lost)

    def _compare(self, scope: str, old: list[Statement], new: list[Statement]) -> None:
        a, b = ([each.tokens for each in side] for side in (old, new))
        blocks = [(0, 0, len(old))]
        if a != b:
            blocks = [*difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()]
        pairs = {old[i + n]: new[j + n] for i, j, size in blocks for n in range(size)}
        matched = {*pairs.values()}

        def is_in_place(was: Statement, now: Statement) -> bool:
            if was.block != now.block or not (was.parent and now.parent):
                return was.block == now.block and was.parent is now.parent
            if was.parent.scope != scope:
                return was.parent.tokens == now.parent.tokens or was.parent.tokens[0] == "class"
            if was.parent in pairs or now.parent in matched:
                return pairs.get(was.parent) is now.parent
            return type(was.parent.node) is type(now.parent.node)

        moved = {each for pair in pairs.items() if not is_in_place(*pair) for each in pair}
        kept = {*pairs, *matched} - moved
        removed, added = ([each for each in side if each not in kept] for side in (old, new))
        if removed or added:
            self._removed[scope], self._added[scope] = removed, added
            self._moved |= moved
            self._unordered |= {was for was in pairs if ordering.leaves_its_lock(was, pairs[was])}

    def _must_run(self, each: Statement, version: Version) -> bool:
        is_removed = version is self.before
        if each.is_import:
            return not is_removed and each.tokens[2][1:] not in sys.stdlib_module_names
        if each.is_logged and is_removed:  # Only what it calls could have had an effect.
            calls = [n.func for n in ast.walk(each.node.value) if isinstance(n, ast.Call)][1:]
            return bool({ast.unparse(call).rpartition(".")[2] for call in calls} - _PURE)
        if each.is_logged and len(each.tokens) == 3:  # A parameter is sure to be there.
            return each.tokens[1] not in self._new[each.scope][0].tokens
        return not is_removed or each.is_code or not each.name

    def _with_other_values(self, scope: str) -> Iterator[tuple[Statement | None, Statement]]:
        """Each with what it was, if it has the same shape or is the same default."""
        removed, added = self._removed[scope], self._added[scope]
        before = {each.tokens for each in removed}
        after, paired = {each.tokens for each in added}, set()
        for each in (each for each in added if each.tokens not in before and not each.is_logged):
            alike = [old for old in removed if _is_alike(old, each)]
            left = [old for old in alike if old not in paired and old.tokens not in after]
            if alike:
                paired |= {each, old := (left or alike)[0]}
                yield old, each
        # A table or a registration runs at import, whether or not anything then uses it.
        data = [
            [each for each in own if not (each.is_code or each in paired)]
            for own in (removed, added)
        ]
        was, now = ([literal for each in own for literal in each.literals] for own in data)
        is_redefined = not scope or (scope in self._old and scope in self._new)
        is_extended = not is_named_for_it(self.after.module) and _is_subsequence(was, now)
        if is_redefined and was != now and not is_extended:
            yield None, (data[1] or data[0])[0]


def _by_scope(body: Sequence[Statement]) -> dict[str, list[Statement]]:
    found = defaultdict(list)
    for each in body:
        found[each.scope].append(each)
    return dict(found)


def _is_alike(old: Statement, new: Statement) -> bool:
    if old.is_default and new.is_default:
        return old.tokens[0] == new.tokens[0]  # what they are of
    return old.without(LITERAL) == new.without(LITERAL)


def _is_definition(each: Statement) -> bool:
    """Whether it is what its scope's name stands for, and not inside a function."""
    return not (each.parent and each.parent.is_code) and not each.is_default


def _is_subsequence(part: Sequence[str], whole: Sequence[str]) -> bool:
    rest = iter(whole)
    return all(each in rest for each in part)


def _integers(*sides: Mapping[str, list[Statement]]) -> list[dict[str, int]]:
    """For each side, the module's names for whole numbers."""
    return [
        {
            name: body[0].node.value.value
            for name, body in side.items()
            if len(body) == 1
            and body[0].tokens[0] == "="
            and type(getattr(body[0].node.value, "value", None)) is int
        }
        for side in sides
    ]
