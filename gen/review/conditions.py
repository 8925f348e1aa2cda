"""The parts of a statement that can go more than one way, and the ways that a test must take."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gen.review import probes
from gen.review.probes import NEAR, Event
from gen.review.statements import Statement, Tokens, tokens

Way = tuple[Sequence[int], str]  # events of which one must happen, and what to say if none does
_BOTH: list[Way] = [([Event.TRUE], "was never true"), ([Event.FALSE], "was never false")]
_EITHER: list[Way] = [([Event.TRUE, Event.FALSE], "was never evaluated")]
_TAKEN: list[Way] = [([Event.RAN], "was never evaluated")]
SKIPPED = ("body", "orelse", "finalbody", "handlers", "cases", "msg", "annotation", "pattern")
_FAR = 10**18


@dataclass(frozen=True)
class Part:
    node: ast.expr
    key: Tokens  # It is the same for a part that means the same in another statement.
    ways: Sequence[Way]
    is_of_statement: bool = False  # It is the whole condition of an `if` or a `while`.


def parts(statement: Statement) -> Iterator[Part]:
    # An assertion that has failed is a crash, so it need go only one way.
    both = _EITHER if isinstance(statement.node, ast.Assert) else _BOTH
    for root in statement.expressions:
        yield from _parts(root, statement.node, "", both, is_tested=False)


def _parts(node: Any, parent: Any, field: str, both: list[Way], is_tested: bool) -> Iterator[Part]:
    """`is_tested` says that only the truth of the node's value matters."""
    if isinstance(node, ast.JoinedStr | ast.boolop):
        return
    if probes.is_arm(parent, field):
        decides = getattr(parent, "test", None) or getattr(parent, "generators", None)
        yield Part(node, (field, *tokens(node, decides)), _TAKEN)
    if isinstance(node, ast.Constant):
        return
    if field in ("test", "ifs", "guard"):
        is_tested = True
        if not isinstance(parent, ast.Assert):
            is_whole = not isinstance(parent, ast.IfExp | ast.comprehension)
            yield Part(node, ("test", *tokens(node)), both, is_whole)
    elif isinstance(parent, ast.BoolOp):
        atom, ends_on = node, isinstance(parent.op, ast.Or)
        is_fallback = ends_on and node is parent.values[-1] and not is_tested
        while probes.is_negation(atom):
            atom, ends_on = atom.operand, not ends_on
        if not isinstance(atom, ast.BoolOp):
            is_value = is_fallback and atom is node and not isinstance(node, ast.Compare)
            yield Part(atom, (str(ends_on), *tokens(atom)), _EITHER if is_value else both)
        is_tested = not is_fallback
    elif isinstance(node, ast.Compare) and not probes.is_negation(parent):
        yield Part(node, ("test", *tokens(node)), both)
    elif probes.is_negation(node) and not is_tested:
        yield Part(node.operand, ("not", *tokens(node)), both)
    is_tested = probes.is_negation(node) or (is_tested and isinstance(node, ast.BoolOp))
    for name, value in ast.iter_fields(node):
        if isinstance(node, ast.expr) or name not in SKIPPED:
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _parts(child, node, name, both, is_tested)


def boundaries(
    removed: Sequence[Statement], added: Sequence[Statement], names: Sequence[Mapping[str, int]]
) -> Iterator[tuple[Statement, Part]]:
    """For each comparison whose threshold has moved, the values that tell it from the old one.

    `names` are the module's names for whole numbers, before and after.
    """
    old = [each for statement in removed for each in _comparisons(statement, names[0])]
    later = [(statement, each) for statement in added for each in _comparisons(statement, names[1])]
    old = [was for was in old if not any(was.is_like(now) for _, now in later)]
    for statement, now in later:
        for was in old:
            if apart := now.apart_from(was):
                yield statement, _meeting(now.node, apart)


def shifted(node: ast.Compare, by: int) -> Part:
    """The same for a comparison whose left side has grown by so much."""
    was = _Comparison(node, ("left",), ("right",), 0, probes.COMPARISONS[type(node.ops[0])])
    return _meeting(node, replace(was, offset=by).apart_from(was) or set())


def _meeting(node: ast.Compare, gaps: set[int]) -> Part:
    unmet = "met no value for which the base's comparison differs"
    return Part(node, (), [([Event.EQUAL + gap for gap in sorted(gaps)], unmet)])


@dataclass(frozen=True)
class _Comparison:
    """Of `left + offset` with `right`."""

    node: ast.Compare
    left: Tokens
    right: Tokens
    offset: int
    holds: Callable[[int, int], bool]

    def apart_from(self, other: "_Comparison") -> set[int] | None:
        """The differences of its sides at which the other is not as it is, if it has those sides.

        The probes do not tell NEAR from anything further, so that counts only if all of them do.
        """
        if {self.left, self.right} != {other.left, other.right}:
            return None
        sign = 1 if self.left == other.left else -1

        def differs(gap: int) -> bool:
            return self.holds(gap, 0) != other.holds(sign * (gap - self.offset) + other.offset, 0)

        gaps = {gap for gap in range(-NEAR, NEAR + 1) if differs(gap)}
        return {gap for gap in gaps if abs(gap) < NEAR or differs(gap * _FAR)}

    def is_like(self, other: "_Comparison") -> bool:
        """Whether it is the same as the other, or its opposite."""
        apart = self.apart_from(other)
        return apart is not None and len(apart) in (0, 2 * NEAR + 1)


def _comparisons(statement: Statement, names: Mapping[str, int]) -> Iterator[_Comparison]:
    for node in dict.fromkeys(getattr(p.node, "operand", p.node) for p in parts(statement)):
        if isinstance(node, ast.Compare) and probes.is_plain_comparison(node):
            (left, more), (right, less) = (_split(s, names) for s in (node.left, *node.comparators))
            yield _Comparison(node, left, right, more - less, probes.COMPARISONS[type(node.ops[0])])


def _split(side: ast.expr, names: Mapping[str, int]) -> tuple[Tokens, int]:
    """A side as a variable part, plus a whole number."""
    match side:
        case ast.Constant(int(number)):
            return (), number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return (), -number
        case ast.Name(name) if name in names:
            return (), names[name]
        case ast.BinOp(rest, ast.Add() | ast.Sub() as sign, ast.Constant(int(number))):
            return tokens(rest), number if isinstance(sign, ast.Add) else -number
    return tokens(side), 0
