"""Runs a circuit on LANES states at once."""

from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core.cgutils import for_range
from numba.extending import intrinsic

from model.engines.native.circuit import FIRST_INPUT, LANES, OFF, ON, Circuit
from model.engines.native.kernels.table import address, apart, inlined

_WORDS, _BYTES = LANES // 64, LANES // 8  # in a wire
_WIRE = llvm.VectorType(llvm.IntType(64), _WORDS)
_FEW = 4  # states, for which moving each bit is quicker than transposing
_IN_ORDER = np.arange(64, dtype=np.uint32)


def _pointers(builder: Any, addresses: Any) -> list[Any]:
    return [builder.inttoptr(each, _WIRE.as_pointer()) for each in addresses]


@intrinsic
def _words_at(_: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], llvm.IntType(64).as_pointer())

    return types.CPointer(types.uint64)(place), emit


@intrinsic
def _mux(_: Any, target: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, *sources = _pointers(builder, values)
        condition, a, b = (builder.load(each, align=8) for each in sources)
        builder.store(builder.xor(builder.and_(builder.xor(a, b), condition), b), target, align=8)
        return context.get_dummy_value()

    return types.void(target, condition, then, otherwise), emit


@intrinsic
def _transpose(_: Any, target: Any, source: Any, rows: Any) -> Any:
    """Take the 64 wires that `rows` lists as matrices of 64 by 64 bits, and transpose each.

    The six rounds of swaps go three at a time over eight wires, which stay in registers.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target, source = _pointers(builder, values[:2])
        index, word = llvm.IntType(32), llvm.IntType(64)
        rows = builder.inttoptr(values[2], index.as_pointer())

        def swap(eight: list[Any], stride: int) -> list[Any]:
            for step in (4, 2, 1):
                shift = step * stride
                mask = _WIRE([sum(1 << bit for bit in range(64) if not bit & shift)] * _WORDS)
                by = _WIRE([shift] * _WORDS)
                for i in (i for i in range(8) if not i & step):
                    low, high = eight[i], eight[i + step]
                    change = builder.and_(builder.xor(builder.lshr(low, by), high), mask)
                    eight[i] = builder.xor(low, builder.shl(change, by))
                    eight[i + step] = builder.xor(high, change)
            return eight

        def listed(row: Any) -> Any:
            number = builder.zext(builder.load(builder.gep(rows, [row])), word)
            return builder.gep(source, [number])

        for stride in (8, 1):
            with for_range(builder, word(8)) as loop:
                first = builder.mul(loop.index, word(8 // stride))
                numbers = [builder.add(first, word(i * stride)) for i in range(8)]
                places = [builder.gep(target, [each]) for each in numbers]
                taken = map(listed, numbers) if stride == 8 else places
                eight = swap([builder.load(each, align=8) for each in taken], stride)
                for wire, place in zip(eight, places, strict=True):
                    builder.store(wire, place, align=8)
        return context.get_dummy_value()

    return types.void(target, source, rows), emit


@inlined
def run(circuit: Circuit, states: Any, first: int, size: int, wires: Any, outputs: Any) -> None:
    """Afterwards `outputs[k, i]` is the circuit's output k for the state `first + i`."""
    if size <= _FEW:
        _run_few(circuit, states, first, size, wires, outputs)
    else:
        _run_all(circuit, states, first, size, wires, outputs)


@inlined
def _run_few(
    circuit: Circuit, states: Any, first: int, size: int, wires: Any, outputs: Any
) -> None:
    """For a deep and narrow graph. A wire is one word here."""
    gates, one, words = circuit.gates, np.uint64(1), states.shape[1]
    wire = _words_at(address(wires, 0))
    wire[OFF], wire[ON] = np.uint64(0), ~np.uint64(0)
    for lane in range(size):
        for word in range(words):
            state, start = states[first + lane, word], np.uint64(FIRST_INPUT + 64 * word)
            for bit in range(np.uint64(circuit.bits[word])):
                earlier = wire[start + bit] if lane else np.uint64(0)
                wire[start + bit] = earlier | (state >> bit & one) << np.uint64(lane)
    driven = np.uint64(FIRST_INPUT + 64 * words)
    for gate in range(np.uint64(len(gates))):
        then, otherwise = wire[gates[gate, 1]], wire[gates[gate, 2]]
        wire[driven + gate] = (then ^ otherwise) & wire[gates[gate, 0]] ^ otherwise
    for lane in range(size):
        for output in range(len(outputs)):
            value = np.uint64(0)
            for bit in range(np.uint64(circuit.widths[output])):
                value |= (wire[circuit.outputs[output, bit]] >> np.uint64(lane) & one) << bit
            outputs[output, lane] = value


@apart
def _run_all(
    circuit: Circuit, states: Any, first: int, size: int, wires: Any, outputs: Any
) -> None:
    gates, base, words = circuit.gates, address(wires, 0), states.shape[1]
    for part in range(_WORDS):
        wires[OFF, part], wires[ON, part] = np.uint64(0), ~np.uint64(0)
    for word in range(words):
        for i in range(size):
            outputs[0, i] = states[first + i, word]
        inputs = address(wires, FIRST_INPUT + 64 * word)
        _transpose(inputs, address(outputs, 0), address(_IN_ORDER, 0))
    driven = address(wires, FIRST_INPUT + 64 * words)
    for gate in range(len(gates)):
        condition, then, otherwise = gates[gate, 0], gates[gate, 1], gates[gate, 2]
        _mux(driven + gate * _BYTES, _at(base, condition), _at(base, then), _at(base, otherwise))
    for output in range(len(outputs)):
        _transpose(address(outputs, output), base, address(circuit.outputs, output))


@inlined
def _at(base: int, wire: Any) -> Any:
    return base + np.int64(wire) * _BYTES
