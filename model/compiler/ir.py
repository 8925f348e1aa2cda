"""The expression IR that every engine starts from.

Expressions are interned, so equal ones are the same object. Each integer knows its bounds, which
folds constants, drops needless range checks and sizes z3's bit-vectors. The jobs of a run build
much the same expressions, so the builders remember their answers.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import NamedTuple

from model.lang.declarations import Instance, Spec
from model.lang.errors import SpecError
from model.lang.records import Codes, Scalar
from model.tours.goals import Arm, Goal

BOOLEAN_OPS = frozenset({"bool", "not", "and", "or", "eq", "lt"})


@dataclass(eq=False, repr=False, slots=True)
class Expr:
    op: str  # one of BOOLEAN_OPS, or const, var, add, sub, mul, div, mod, ite
    args: tuple[Expr, ...]
    low: int = 0
    high: int = 1
    slot: int = -1  # of a var


class Check(NamedTuple):
    """Where `stops` is true the action is disabled or, with `is_fault`, the spec is wrong."""

    stops: Expr
    is_fault: bool


@dataclass(frozen=True)
class Transition:
    """One action with its choices fixed. Checks apply in order, as the source has them."""

    action: int  # an index into Spec.actions
    checks: tuple[Check, ...]
    updates: dict[int, Expr]
    # Where it comes to each goal, if it is enabled. A key is an index into Program.goals.
    marks: dict[int, Expr] = field(default_factory=dict)


@dataclass(frozen=True)
class Predicate:
    source: Instance
    value: Expr
    fault: Expr


@dataclass(frozen=True)
class Program:
    spec: Spec
    slots: list[Scalar]
    transitions: list[Transition]
    invariants: list[Predicate]
    lemmas: list[Predicate]
    witnesses: list[Predicate]
    terminals: list[Predicate]
    liveness: list[tuple[Predicate, Predicate]]  # trigger and goal
    goals: list[Goal] = field(default_factory=list)  # only if tours are wanted
    open_arms: frozenset[Arm] = frozenset()  # of the conditions that depend on the state
    narration: frozenset[str] = frozenset()  # `file:line` of what only CPython runs
    initial: Sequence[Codes] = ()  # the initial states, once they have been listed
    # All that it was translated from, if that is known. A changed copy does not have it.
    origin: str = field(default="", init=False, compare=False)


TRUE = Expr("bool", (), 1, 1)
FALSE = Expr("bool", (), 0, 0)


@cache
def interned(op: str, args: tuple[Expr, ...], low: int, high: int, slot: int, /) -> Expr:
    """The one node with these fields. Only the builders below fold and check them."""
    return Expr(op, args, low, high, slot)


def _node(op: str, args: tuple[Expr, ...], low: int = 0, high: int = 1, slot: int = -1) -> Expr:
    if low <= -(2**62) or high >= 2**62:
        raise SpecError("this value may not fit in 63 bits")
    return interned(op, args, low, high, slot)


def _integer(op: str, args: tuple[Expr, ...], bounds: Sequence[int], slot: int = -1) -> Expr:
    low, high = min(bounds), max(bounds)
    return const(low) if low == high else _node(op, args, low, high, slot)


@cache
def const(value: int) -> Expr:
    return _node("const", (), value, value)


def boolean(value: bool) -> Expr:
    return TRUE if value else FALSE


@cache
def var(slot: int, max_code: int) -> Expr:
    return _integer("var", (), (0, max_code), slot)


@cache
def not_(a: Expr) -> Expr:
    if a.op == "bool":
        return boolean(a is FALSE)
    return a.args[0] if a.op == "not" else _node("not", (a,))


@cache
def and_(a: Expr, b: Expr) -> Expr:
    if a is FALSE or b is FALSE or a is not_(b):
        return FALSE
    if a is TRUE or a is b:
        return b
    return a if b is TRUE else _node("and", (a, b))


@cache
def or_(a: Expr, b: Expr) -> Expr:
    if a is TRUE or b is TRUE or a is not_(b):
        return TRUE
    if a is FALSE or a is b:
        return b
    return a if b is FALSE else _node("or", (a, b))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(and_, conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(or_, conditions, FALSE)


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """Its parts from left to right, split at each `and` and each negated `or`."""
    waiting = [condition]
    while waiting:
        part = waiting.pop()
        if part.op == "and":
            waiting += reversed(part.args)
        elif part.op == "not" and part.args[0].op == "or":
            waiting += map(not_, reversed(part.args[0].args))
        else:
            yield part


@cache
def ite(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition is TRUE or a is b:
        return a
    if condition is FALSE:
        return b
    if condition.op == "not":
        return ite(condition.args[0], b, a)
    if a.op in BOOLEAN_OPS:
        if a is TRUE:
            return or_(condition, b)
        if b is TRUE:
            return or_(not_(condition), a)
        return or_(and_(condition, a), and_(not_(condition), b))
    if condition.op == "eq" and condition.args == (b, a):
        return b
    return _integer("ite", (condition, a, b), (a.low, a.high, b.low, b.high))


@cache
def eq(a: Expr, b: Expr) -> Expr:
    if a is b:
        return TRUE
    if a.high < b.low or b.high < a.low:
        return FALSE
    if a.op == "const":
        return eq(b, a)
    if b.op == "const" and a.op == "ite":
        condition, then, otherwise = a.args
        if "const" in (then.op, otherwise.op):
            # Reading back a flag or an enum that one branch has just set.
            return ite(condition, _shallow_eq(then, b), _shallow_eq(otherwise, b))
    return _node("eq", (a, b))


def _shallow_eq(a: Expr, b: Expr) -> Expr:
    """Pushing a comparison down a whole chain would trade one node for many."""
    deep = a.op == "ite" and a.low <= b.low <= a.high
    return _node("eq", (a, b)) if deep else eq(a, b)


@cache
def lt(a: Expr, b: Expr) -> Expr:
    if a.high < b.low:
        return TRUE
    return FALSE if a is b or a.low >= b.high else _node("lt", (a, b))


@cache
def add(a: Expr, b: Expr) -> Expr:
    if const(0) in (a, b):
        return b if a is const(0) else a
    return _integer("add", (a, b), (a.low + b.low, a.high + b.high))


@cache
def sub(a: Expr, b: Expr) -> Expr:
    return a if b is const(0) else _integer("sub", (a, b), (a.low - b.high, a.high - b.low))


def mul(a: Expr, b: Expr) -> Expr:
    return _integer("mul", (a, b), [x * y for x in (a.low, a.high) for y in (b.low, b.high)])


def divide(a: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Python's divmod by a positive constant, from div and mod of non-negative numbers."""
    shift = max(0, -(a.low // divisor))
    a = add(a, const(shift * divisor))
    args = (a, const(divisor))
    quotient = _integer("div", args, (a.low // divisor, a.high // divisor))
    return sub(quotient, const(shift)), _integer("mod", args, (0, min(a.high, divisor - 1)))


def postorder(root: Expr, known: Container[Expr]) -> Iterator[Expr]:
    """Yield the nodes under `root`, arguments first. The caller adds each one to `known`."""
    stack = [root]
    while stack:
        if stack[-1] in known:
            stack.pop()
        elif missing := [arg for arg in stack[-1].args if arg not in known]:
            stack += missing
        else:
            yield stack.pop()
