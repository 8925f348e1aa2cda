"""Branching: runs both arms of a condition on the state, and joins what they leave."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

from model.compiler import ir
from model.compiler.values import Unusable, merge


class Unreachable(BaseException):
    """Control does not go on from here: it jumped, or the action is disabled or at fault."""


@dataclass(slots=True)
class World:
    """The state and the locals on one path. Its dicts are shared, so a change makes a new one."""

    store: dict[int, ir.Expr]  # the code in each slot that has been written
    names: dict[str, Any]  # the locals of the running function
    path: tuple[ir.Expr, ...]  # the conditions that lead here

    def assuming(self, condition: ir.Expr) -> "World":
        return World(self.store, self.names, (*self.path, condition))

    def bind(self, name: str, value: Any) -> None:
        self.names = {**self.names, name: value}

    def decide(self, condition: ir.Expr) -> ir.Expr:
        if condition in self.path:
            return ir.TRUE
        return ir.FALSE if ir.not_(condition) in self.path else condition


class Branching:
    __slots__ = ("checks", "variables", "world")

    def __init__(self, variables: dict[int, ir.Expr]) -> None:
        self.variables = variables  # what each slot of the state holds until it is written
        self.world = World({}, {}, ())
        self.checks: list[ir.Check] = []

    def stop_if(self, condition: ir.Expr, *, is_fault: bool) -> None:
        if condition is ir.FALSE:
            return
        condition = self.world.decide(condition)
        if condition is not ir.FALSE:
            check = ir.Check(ir.all_of((*self.world.path, condition)), is_fault)
            if check not in self.checks:
                self.checks.append(check)
        if condition is ir.TRUE:
            raise Unreachable

    def fault(self) -> NoReturn:
        """Record that CPython raises here. If a search gets here, CPython supplies the message."""
        self.stop_if(ir.TRUE, is_fault=True)
        raise Unreachable

    def resume(self, worlds: list[World]) -> None:
        """Go on from the worlds that meet here. No two of them share a state."""
        if not worlds:
            raise Unreachable
        world = worlds[-1]
        for earlier in worlds[-2::-1]:
            world = self._join(earlier, world)
        self.world = world

    def _join(self, a: World, b: World) -> World:
        shared = 0
        while a.path[shared] is b.path[shared]:
            shared += 1
        in_a = reduce(ir.and_, a.path[shared:])
        either = ir.or_(in_a, reduce(ir.and_, b.path[shared:]))
        return self._merged(in_a, a, b, a.path[:shared] + (() if either is ir.TRUE else (either,)))

    def _merged(self, in_a: ir.Expr, a: World, b: World, path: tuple[ir.Expr, ...]) -> World:
        store, names = a.store, a.names
        if store is not b.store:
            ours, theirs, store = a.store.get, b.store.get, store | b.store
            for slot in dict(a.store.items() ^ b.store.items()):
                before = self.variables.get(slot, store[slot])
                store[slot] = ir.ite(in_a, ours(slot, before), theirs(slot, before))
        if names is not b.names:
            names = names | b.names
            for name, value in names.items():
                if name not in a.names or name not in b.names:
                    problem = f"{name} is not assigned on every path that leads here"
                    names[name] = Unusable(problem, (value,))
                elif a.names[name] is not value:
                    names[name] = merge(in_a, a.names[name], value)
        return World(store, names, path)

    def branch(
        self,
        condition: ir.Expr,
        then: Callable[[], Any],
        otherwise: Callable[[], Any] | None = None,
        default: Any = None,
    ) -> Any:
        """Without `otherwise`, that arm does nothing and has the value `default`."""
        start = self.world
        if start.path and condition.op != "bool":
            condition = start.decide(condition)
        if condition is ir.TRUE:
            return then()
        if condition is ir.FALSE:
            return otherwise() if otherwise else default
        store, names, path = start.store, start.names, start.path
        b = World(store, names, (*path, ir.not_(condition)))
        self.world = World(store, names, (*path, condition))
        try:
            result, a = then(), self.world
        except Unreachable:
            a = None
        self.world = b
        if not a:
            return otherwise() if otherwise else default
        if otherwise:
            try:
                default, b = otherwise(), self.world
            except Unreachable:
                self.world = a
                return result
        if len(a.path) == len(b.path) == len(path) + 1:  # Neither arm has lost any states.
            self.world = self._merged(condition, a, b, path)
        else:
            self.world = self._join(a, b)
        return result if result is default else merge(condition, result, default)
