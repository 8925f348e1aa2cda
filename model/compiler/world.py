"""Branching: runs both arms of a condition on the state, and joins what they leave."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

from model import ir
from model.compiler.values import Unusable, merge


class Unreachable(BaseException):
    """Control does not go on from here: it jumped, or the action is disabled or at fault."""


@dataclass
class World:
    store: dict[int, ir.Expr]  # the code in each slot
    names: dict[str, Any]  # the locals of the running function
    path: tuple[ir.Expr, ...]  # the conditions that lead here

    def assuming(self, condition: ir.Expr) -> "World":
        return World(dict(self.store), dict(self.names), (*self.path, condition))

    def decide(self, condition: ir.Expr) -> ir.Expr:
        if condition in self.path:
            return ir.TRUE
        return ir.FALSE if ir.not_(condition) in self.path else condition


def _join(b: World, a: World) -> World:
    shared = next(i for i, (x, y) in enumerate(zip(a.path, b.path, strict=False)) if x is not y)
    in_a, in_b = ir.all_of(a.path[shared:]), ir.all_of(b.path[shared:])
    store = a.store | b.store
    for slot, code in a.store.items():
        if store[slot] is not code:
            store[slot] = ir.ite(in_a, code, store[slot])
    names = {
        name: merge(in_a, a.names[name], b.names[name])
        if name in a.names and name in b.names
        else Unusable(f"{name} is not assigned on every path that leads here")
        for name in a.names | b.names
    }
    either = ir.or_(in_a, in_b)
    return World(store, names, a.path[:shared] + (() if either is ir.TRUE else (either,)))


class Branching:
    def __init__(self, world: World) -> None:
        self.world = world
        self.checks: list[ir.Check] = []

    def stop_if(self, condition: ir.Expr, *, is_fault: bool) -> None:
        condition = self.world.decide(condition)
        if condition is not ir.FALSE:
            check = ir.Check(ir.all_of((*self.world.path, condition)), is_fault)
            if check not in self.checks:
                self.checks.append(check)
        if condition is ir.TRUE:
            raise Unreachable

    def fault(self) -> NoReturn:
        """CPython raises here. If a search gets here, running the reference gives the message."""
        self.stop_if(ir.TRUE, is_fault=True)
        raise Unreachable

    def attempt(self, run: Callable[[], object]) -> list[World]:
        """The world after `run`, if control comes out of it."""
        try:
            run()
        except Unreachable:
            return []
        return [self.world]

    def resume(self, worlds: list[World]) -> None:
        """Go on from the worlds that meet here. No two of them share a state."""
        if not worlds:
            raise Unreachable
        self.world = reduce(_join, reversed(worlds))

    def branch(
        self, condition: ir.Expr, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> Any:
        condition = self.world.decide(condition)
        if condition.op == "bool":
            return then() if condition is ir.TRUE else otherwise()
        start, results, worlds = self.world, [], []
        for assumed, arm in ((condition, then), (ir.not_(condition), otherwise)):
            self.world = start.assuming(assumed)
            try:
                results.append(arm())
            except Unreachable:
                continue
            worlds.append(self.world)
        self.resume(worlds)
        return merge(condition, results[0], results[-1])

    def when(self, condition: ir.Expr, then: Callable[[], object]) -> None:
        self.branch(condition, then, lambda: None)
