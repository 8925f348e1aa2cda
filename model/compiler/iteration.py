"""Loops, unrolled. An item that only some states have is visited under its condition."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from model.compiler import ir
from model.compiler.operators import Operators
from model.compiler.values import (
    Filtered,
    Ref,
    Stream,
    describe,
    holds_iterator,
    is_static,
    symbol,
    usable,
)
from model.compiler.world import Unreachable, World
from model.lang.errors import SpecError
from model.lang.records import MAX_SLOTS, ArrayShape

Visit = Callable[[Any], None]
_FOUND, _NOT_FOUND = {"found": True}, {"found": False}


class Iteration(Operators):
    __slots__ = ()

    def each(self, items: Any, visit: Visit) -> None:
        if isinstance(items, Stream):
            if items.consumed:
                raise SpecError("cannot translate a second pass over an iterator; use a list")
            items.consumed = True
            items.run(visit)
        elif isinstance(items, Filtered):
            for condition, item in items.items:
                self.branch(condition, functools.partial(visit, item))
        elif isinstance(items, Ref) and isinstance(items.shape, ArrayShape):
            for i in range(items.shape.length):
                visit(self.read(items, i))
        elif type(items) is list or (type(items) is range and len(items) <= MAX_SLOTS):
            for item in items:
                visit(item if type(items) is range else self.adopt(item))
        else:
            for fetch in self._fetchers(items):
                visit(fetch())

    def _fetchers(self, items: Any) -> list[Callable[[], Any]]:
        """A reader for each item, to be called in its turn: the loop may change the array."""
        if isinstance(items, Ref) and isinstance(items.shape, ArrayShape):
            return [functools.partial(self.read, items, i) for i in range(items.shape.length)]
        if not isinstance(usable(items), Iterable):
            raise SpecError(f"cannot translate a loop over {describe(items)} here")
        if type(items) not in (tuple, list, range):
            self.constants.admit(items)
        if isinstance(items, range) and len(items) > MAX_SLOTS:
            raise SpecError(f"a loop may have up to {MAX_SLOTS} turns, not {len(items)}")
        return [functools.partial(self.adopt, item) for item in items]

    def collect(self, items: Any, /) -> list[Any] | Filtered:
        found: list[tuple[ir.Expr, Any]] = []
        depth = len(self.world.path)
        self.each(items, lambda item: found.append((ir.all_of(self.world.path[depth:]), item)))
        if type(items) is Stream and any(holds_iterator(item) for _, item in found):
            # They would all see the last values of the loop's variables.
            raise SpecError("cannot translate a list of iterators; use lists")
        if all(condition is ir.TRUE for condition, _ in found):
            return [item for _, item in found]
        return Filtered(tuple(found))

    def fixed(self, items: Any) -> list[Any]:
        found = self.collect(items)
        if isinstance(found, Filtered):
            raise SpecError(f"cannot translate this use of {describe(found)}")
        return found

    def exists(self, items: Any, test: Callable[[Any], ir.Expr]) -> ir.Expr:
        """A loop that ends at the first item that passes: any(), all() and `in`."""
        before, ended = self.world, []

        def turn(item: Any) -> None:
            if (passes := test(item)).op != "bool":
                passes = self.world.decide(passes)
            if passes is ir.FALSE:
                return
            store, path = self.world.store, self.world.path
            ended.append(World(store, _FOUND, path if passes is ir.TRUE else (*path, passes)))
            if passes is ir.TRUE:
                raise Unreachable
            self.world = self.world.assuming(ir.not_(passes))

        try:
            self.each(items, turn)
            ended.append(World(self.world.store, _NOT_FOUND, self.world.path))
        except Unreachable:
            pass
        self.resume(ended)
        found = self.truth(self.world.names["found"])
        self.world = World(self.world.store, before.names, before.path)
        return found

    def range_(self, *bounds: Any) -> range | Filtered:
        if is_static(bounds):
            static: range = self.compute(range, *bounds)
            return static
        if len(bounds) > 2:
            raise SpecError("a range with a step translates only with constant bounds")
        start, stop = map(self.number, (0, *bounds)[-2:])
        items = []
        for fetch in self._fetchers(range(start.low, stop.high)):
            at = ir.const(fetch())
            items.append((ir.and_(ir.not_(ir.lt(at, start)), ir.lt(at, stop)), at.low))
        return Filtered(tuple(items))

    def zip_(self, *sequences: Any, strict: bool = False) -> Stream:
        if not is_static(strict):
            raise SpecError("strict= translates only as a constant")
        columns = [self._fetchers(sequence) for sequence in sequences]

        def run(visit: Visit) -> None:
            for row in zip(*columns, strict=False):
                visit(tuple(fetch() for fetch in row))
            if strict and len(set(map(len, columns))) > 1:
                self.fault()

        return Stream(run)

    def enumerate_(self, items: Any, /, start: Any = 0) -> Stream:
        first = self.number(start)
        if not isinstance(items, Filtered | Stream):
            fetchers = self._fetchers(items)

            def count(visit: Visit) -> None:
                for i, fetch in enumerate(fetchers):
                    at = (
                        start + i if type(start) is int else symbol(int, ir.add(first, ir.const(i)))
                    )
                    visit((at, fetch()))

            return Stream(count)

        def run(visit: Visit) -> None:
            depth, positions = len(self.world.path), [first]

            def turn(item: Any) -> None:
                step = ir.ite(ir.all_of(self.world.path[depth:]), ir.const(1), ir.const(0))
                positions.append(ir.add(positions[-1], step))
                visit((symbol(int, positions[-2]), item))

            self.each(items, turn)

        return Stream(run)

    def reversed_(self, items: Any, /) -> Stream:
        if isinstance(items, Filtered):
            return Stream(functools.partial(self.each, Filtered(items.items[::-1])))
        if type(items) not in (tuple, list, range) and is_static(items):
            return Stream(functools.partial(self.each, list(self.compute(reversed, items))))
        fetchers = self._fetchers(items)[::-1]
        return Stream(lambda visit: self.each(fetchers, lambda fetch: visit(fetch())))
