"""Evaluates the IR on one state, and finds which of the state's slots decide each result."""

import operator
from collections.abc import Callable, Iterable, Sequence

from model.compiler import ir
from model.lang.records import Codes

# A value, and a bit for each slot that it rests on: a state that agrees on those gives the same.
Caused = tuple[int, int]

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "eq": operator.eq,
    "lt": operator.lt,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.floordiv,
    "mod": operator.mod,
}


def given(state: Codes) -> list[Caused]:
    return [(code, 1 << slot) for slot, code in enumerate(state)]


def slots_in(cause: int) -> list[int]:
    return [slot for slot in range(cause.bit_length()) if cause >> slot & 1]


class Circuit:
    """Some expressions, with their nodes in an order in which they can be evaluated."""

    def __init__(self, roots: Iterable[ir.Expr]) -> None:
        places: dict[ir.Expr, int] = {}
        self._roots = []
        for root in roots:
            for node in ir.postorder(root, places):
                places[node] = len(places)
            self._roots.append(places[root])
        self._nodes = [(node, node.op, [places[arg] for arg in node.args]) for node in places]

    def evaluate(self, slots: Sequence[Caused]) -> list[Caused]:
        known: list[Caused] = []
        for node, op, args in self._nodes:
            if not args:
                known.append(slots[node.slot] if op == "var" else (node.low, 0))
                continue
            a, cause = known[args[0]]
            if op == "not":
                known.append((not a, cause))
                continue
            b, other = known[args[1]]
            if op == "ite":
                c, third = known[args[2]]
                cause |= other if a else third
                if b == c and (other | third).bit_count() < cause.bit_count():
                    cause = other | third
                known.append((b if a else c, cause))
            elif op not in ("and", "or"):
                known.append((_OPERATIONS[op](a, b), cause | other))
            elif a != b:
                known.append((a, cause) if a == (op == "or") else (b, other))
            elif a == (op == "or"):  # Either one decides it.
                known.append((a, other if other.bit_count() < cause.bit_count() else cause))
            else:
                known.append((a, cause | other))
        return [known[root] for root in self._roots]


class Effect:
    """A transition, ready to be evaluated."""

    def __init__(self, transition: ir.Transition, enabled: ir.Expr, fault: ir.Expr) -> None:
        self._slots = list(transition.updates)
        self._step = Circuit([enabled, *transition.updates.values()])
        self._fault = Circuit([fault])

    def after(self, state: Codes) -> tuple[list[Caused], int]:
        """The next state, and the slots that enable the step."""
        slots = given(state)
        (_, cause), *results = self._step.evaluate(slots)
        for slot, result in zip(self._slots, results, strict=True):
            slots[slot] = result
        return slots, cause

    def cause_of_fault(self, state: Codes) -> int:
        return self._fault.evaluate(given(state))[0][1]
