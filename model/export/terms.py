"""TLA+ expressions that share their parts, and their text."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

# A part gets a name if it is used twice and longer than the first, or longer than the second.
_REPEATABLE, _READABLE = 60, 400


class Rank(enum.IntEnum):
    """How tightly an expression binds."""

    CONDITIONAL = enum.auto()
    JUNCTION = enum.auto()
    RELATION = enum.auto()
    ARITHMETIC = enum.auto()
    ATOM = enum.auto()


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    form: str  # With arguments, it has a {} for each.
    args: tuple[Term, ...]
    rank: Rank
    needs: Rank  # An argument of a lower rank is put in parentheses.


def bottom_up(root: T, known: Container[T], parts: Callable[[T], Sequence[T]]) -> Iterator[T]:
    """Yield a term's parts first, without recursion. The caller adds each one to `known`."""
    stack = [root]
    while stack:
        if stack[-1] in known:
            stack.pop()
        elif missing := [part for part in parts(stack[-1]) if part not in known]:
            stack += reversed(missing)
        else:
            yield stack.pop()


class Printed:
    """Some terms as text. Written out in full, shared parts would multiply with each branch."""

    def __init__(self, roots: Iterable[Term]) -> None:
        roots = list(roots)
        uses, order = Counter(roots), dict[Term, None]()
        for root in roots:
            for term in bottom_up(root, order, lambda each: each.args):
                order[term] = None
                uses.update(term.args)
        self.definitions: list[str] = []  # for a LET
        self.text: dict[Term, str] = {}
        self.need_definitions: set[Term] = set()
        self._named: set[Term] = set()
        for term in order:
            arguments = [self._argument(term, each) for each in term.args]
            text = term.form.format(*arguments) if arguments else term.form
            if arguments and len(text) > (_REPEATABLE if uses[term] > 1 else _READABLE):
                name = f"_t{len(self.definitions) + 1}"
                self.definitions.append(f"{name} == {text}")
                self._named.add(term)
                text = name
            if term in self._named or not self.need_definitions.isdisjoint(term.args):
                self.need_definitions.add(term)
            self.text[term] = text

    def at_least(self, rank: Rank, term: Term) -> str:
        is_tight = term.rank >= rank or term in self._named
        return self.text[term] if is_tight else f"({self.text[term]})"

    def _argument(self, term: Term, argument: Term) -> str:
        if term.rank is Rank.JUNCTION and argument.form == term.form:
            return self.text[argument]
        return self.at_least(term.needs, argument)
