"""Compiles the IR to a circuit of one kind of gate, the multiplexer.

A wire is a row of bits, one for each of LANES states, so one pass over the gates expands them all.
Nothing is left for LLVM to compile, and no jump depends on a state.
"""

import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from model.compiler import ir
from model.engines.native.packing import Packing
from model.run import caches

LANES = 256
OFF, ON, FIRST_INPUT = range(3)  # wires; the state's bits come next, and then one for each gate

Bits = list[int]  # wires, the lowest first; in two's complement if the value may be negative


class Circuit(NamedTuple):
    gates: NDArray[np.uint32]  # for each, the wires of `condition, then, otherwise`
    outputs: NDArray[np.uint32]  # for each, the 64 wires that make a word
    widths: NDArray[np.uint8]  # for each, how many of those come before only OFF ones
    bits: NDArray[np.uint8]  # how many of each word of a state are in use
    actions: NDArray[np.uint16]  # for each transition
    # Numbers of outputs:
    successors: NDArray[np.uint32]  # for each transition and word
    enabled: NDArray[np.uint32]  # a bit for each transition
    moves: NDArray[np.uint32]  # likewise, where it also changes the state
    flags: NDArray[np.uint32]  # a bit for each predicate
    fault: int  # not zero where the spec is wrong


def build(
    packing: Packing, transitions: list[ir.Transition], observed: Sequence[ir.Expr], fault: ir.Expr
) -> Circuit:
    gates = _Gates(packing)
    outputs: dict[tuple[int, ...], int] = {}

    def words(bits: Bits, count: int) -> list[int]:
        bits = bits + [OFF] * (64 * count - len(bits))
        chunks = (tuple(bits[start : start + 64]) for start in range(0, len(bits), 64))
        return [outputs.setdefault(chunk, len(outputs)) for chunk in chunks]

    faulted, guards, changes, successors = gates.truth(fault), [], [], []
    for transition in transitions:
        goes_on = ON
        for stops, is_fault in transition.checks:
            if is_fault:
                faulted = gates.mux(gates.mux(goes_on, gates.truth(stops), OFF), ON, faulted)
            else:
                goes_on = gates.mux(gates.truth(stops), OFF, goes_on)
        guards.append(goes_on)
        state = gates.updated(transition.updates)
        changes.append(gates.mux(goes_on, gates.differs(state), OFF))
        successors.append(words(state, packing.words))
    enabled, moves = (words(bits, len(bits) // 64 + 1) for bits in (guards, changes))
    flags = words([gates.truth(each) for each in observed], len(observed) // 64 + 1)
    (faults,) = words([faulted], 1)
    ordered, renumbered = gates.by_depth()
    wires = renumbered[np.array(list(outputs))]
    return Circuit(
        gates=ordered,
        outputs=wires,
        widths=(64 - np.argmax(wires[:, ::-1] != OFF, axis=1)).astype(np.uint8) * wires.any(axis=1),
        bits=np.array(packing.used, np.uint8),
        actions=np.array([each.action for each in transitions], np.uint16),
        successors=np.array(successors, np.uint32).reshape(-1, packing.words),
        enabled=np.array(enabled, np.uint32),
        moves=np.array(moves, np.uint32),
        flags=np.array(flags, np.uint32),
        fault=faults,
    )


def kept(inputs: str, make: Callable[[], Circuit]) -> Circuit:
    """`make()`, from the cache if it has these inputs."""
    data = caches.cached(f"{np.__version__} {inputs}", lambda: pickle.dumps(make()), "circuits")
    return cast(Circuit, pickle.loads(data))


def _width(low: int, high: int) -> int:
    return high.bit_length() if low >= 0 else max(~low, high).bit_length() + 1


class _Gates:
    def __init__(self, packing: Packing) -> None:
        self.wires: dict[tuple[int, int, int], int] = {}  # by the gate that drives each
        self._first = FIRST_INPUT + 64 * packing.words
        self._state = [
            FIRST_INPUT + 64 * word + bit if bit < used else OFF
            for word, used in enumerate(packing.used)
            for bit in range(64)
        ]
        starts = ((64 * field.word + field.shift, field.bits) for field in packing.fields)
        self._places = [slice(start, start + bits) for start, bits in starts]
        self._known: dict[ir.Expr, Bits] = {}

    def mux(self, condition: int, then: int, otherwise: int) -> int:
        if condition == ON or then == otherwise:
            return then
        if condition == OFF:
            return otherwise
        if then == ON and otherwise == OFF:
            return condition
        return self.wires.setdefault((condition, then, otherwise), self._first + len(self.wires))

    def by_depth(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """The gates, in an order in which few wait for the last, and each wire's new number."""
        depths = [0] * self._first
        for condition, then, otherwise in self.wires:
            depths.append(1 + max(depths[condition], depths[then], depths[otherwise]))
        order = np.argsort(depths, kind="stable")
        renumbered = np.argsort(order).astype(np.uint32)
        gates = np.fromiter(itertools.chain(*self.wires), np.uint32).reshape(-1, 3)
        return renumbered[gates[order[self._first :] - self._first]], renumbered

    def truth(self, node: ir.Expr) -> int:
        return self._value(node, 1)[0]

    def updated(self, updates: dict[int, ir.Expr]) -> Bits:
        state = list(self._state)
        for slot, value in updates.items():
            place = self._places[slot]
            state[place] = self._value(value, place.stop - place.start)
        return state

    def differs(self, state: Bits) -> int:
        pairs = zip(self._state, state, strict=True)
        changes = [self._xor(new, old) for old, new in pairs if old != new] or [OFF]
        while len(changes) > 1:  # As a tree, since each gate of a chain would wait for the last.
            halves = itertools.zip_longest(changes[::2], changes[1::2], fillvalue=OFF)
            changes = [self.mux(a, ON, b) for a, b in halves]
        return changes[0]

    def _value(self, root: ir.Expr, width: int) -> Bits:
        if root not in self._known:
            for node in ir.postorder(root, self._known):
                self._known[node] = self._translate(node)
        return self._bits(root, width)

    def _bits(self, node: ir.Expr, width: int) -> Bits:
        """Its value modulo 2**width."""
        bits = self._known[node]
        if len(bits) == width:
            return bits
        if len(bits) > width:
            return bits[:width]
        return bits + [bits[-1] if node.low < 0 else OFF] * (width - len(bits))

    def _translate(self, node: ir.Expr) -> Bits:
        op, args, known, mux = node.op, node.args, self._known, self.mux
        if op == "and":
            return [mux(known[args[0]][0], known[args[1]][0], OFF)]
        if op == "or":
            return [mux(known[args[0]][0], ON, known[args[1]][0])]
        if op == "not":
            return [mux(known[args[0]][0], OFF, ON)]
        if op == "bool":
            return [ON if node.low else OFF]
        if op == "var":
            return self._state[self._places[node.slot]]
        if op in ("eq", "lt"):
            return [self._compare(op, *args)]
        width = _width(node.low, node.high)
        if op == "const":
            return [ON if node.low >> bit & 1 else OFF for bit in range(width)]
        if op in ("div", "mod"):
            quotient, remainder = self._divide(known[args[0]], known[args[1]])
            return (quotient if op == "div" else remainder)[:width]
        a, b = self._bits(args[-2], width), self._bits(args[-1], width)
        if op == "ite":
            return self._select(known[args[0]][0], a, b)
        return {"add": self._add, "sub": self._subtract, "mul": self._multiply}[op](a, b)

    def _select(self, condition: int, then: Bits, otherwise: Bits) -> Bits:
        return list(map(self.mux, itertools.repeat(condition), then, otherwise))

    def _compare(self, op: str, left: ir.Expr, right: ir.Expr) -> int:
        low = min(left.low, right.low)
        width = _width(low, max(left.high, right.high))
        pairs = list(zip(self._bits(left, width), self._bits(right, width), strict=True))
        if low < 0:
            pairs[-1] = pairs[-1][::-1]  # A sign bit that is set makes a number smaller.
        result, if_less = (ON, OFF) if op == "eq" else (OFF, ON)
        for a, b in pairs:
            result = self.mux(a, self.mux(b, result, OFF), self.mux(b, if_less, result))
        return result

    def _xor(self, a: int, b: int) -> int:
        return self.mux(a, self.mux(b, OFF, ON), b)

    def _add(self, left: Bits, right: Iterable[int], carry: int = OFF) -> Bits:
        total = []
        for a, b in zip(left, right, strict=True):
            differ = self._xor(a, b)
            total.append(self._xor(differ, carry))
            carry = self.mux(differ, carry, a)
        return total

    def _subtract(self, left: Bits, right: Bits) -> Bits:
        return self._add(left, (self.mux(b, OFF, ON) for b in right), ON)

    def _multiply(self, left: Bits, right: Bits) -> Bits:
        total = [OFF] * len(left)
        for shift, b in enumerate(right):
            if b != OFF:
                part = (self.mux(b, a, OFF) for a in left[: len(left) - shift])
                total[shift:] = self._add(total[shift:], part)
        return total

    def _divide(self, dividend: Bits, divisor: Bits) -> tuple[Bits, Bits]:
        """Long division. Neither is negative."""
        quotient, remainder = [], [OFF] * len(divisor)
        for bit in reversed(dividend):
            remainder = [bit, *remainder]
            *less, too_small = self._subtract(remainder, [*divisor, OFF])
            quotient.append(self.mux(too_small, OFF, ON))
            remainder = self._select(too_small, remainder[:-1], less)
        return quotient[::-1], remainder
