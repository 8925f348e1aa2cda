"""The breadth-first search. It knows a model only as a circuit. See `kernel.py`."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from model.engines.native.circuit import LANES, Circuit
from model.engines.native.kernel import (
    DEADLOCK,
    DONE,
    EDGES,
    EXPANDED,
    FAULT,
    FAULTED,
    FOUND,
    NEEDS_EDGES,
    NEEDS_STATES,
    RECENT,
    ROWS,
    SIZE,
    STUCK,
    TERMINAL,
    Arrays,
    Batch,
)
from model.engines.native.kernels import lanes
from model.engines.native.kernels.table import (
    address,
    enter,
    guess,
    hash_of,
    inlined,
    prefetch,
    prefetch_slots,
    probe,
)

AHEAD = 24  # rows between a prefetch and its probe, so that their cache misses overlap


@inlined
def look_up(circuit: Circuit, states: Any, table: Any, batch: Batch, first: int, size: int) -> int:
    edges = _expand(circuit, states, batch, first, size)
    rows, tags = batch.rows, batch.tags
    kept = _drop_repeats(batch.recent, rows, tags, batch.parents, batch.targets, edges)
    batch.counters[SIZE], batch.counters[ROWS] = size, kept
    for row in range(kept):
        if row + AHEAD < kept:
            prefetch_slots(table, tags[row + AHEAD])
            prefetch(address(states, guess(table, tags[row + AHEAD // 2])))
        batch.numbers[row] = probe(table, states, rows, row, tags[row])
    return DONE


@inlined
def _expand(circuit: Circuit, states: Any, batch: Batch, first: int, size: int) -> Any:
    """Write a row for each edge, and return their number."""
    counters, outputs, flags, rows = batch.counters, batch.outputs, batch.flags, batch.rows
    counters[STUCK], counters[FAULT] = -1, -1
    edges = np.uint64(0)  # Unsigned, or numba allows for negative indexes.
    for i in range(size):
        lane = np.uint64(i % LANES)
        if lane == 0:
            lanes.run(circuit, states, first + i, min(LANES, size - i), batch.wires, outputs)
        if outputs[circuit.fault, lane]:
            counters[FAULT] = first + i
            break
        for word in range(len(circuit.flags)):
            flags[i, word] = outputs[circuit.flags[word], lane]
        is_stuck = flags[i, 0] & np.uint64(1 << TERMINAL) == 0
        for group in range(len(circuit.enabled)):
            enabled = outputs[circuit.enabled[group], lane]
            new = enabled & ~batch.fired[group]
            while new:
                batch.first_fired[np.uint64(64 * group) + trailing_zeros(new)] = first + i
                batch.fired[group], new = batch.fired[group] | new, new & new - np.uint64(1)
            is_stuck &= enabled == 0
            left = outputs[circuit.moves[group], lane]
            while left:
                transition = np.uint64(64 * group) + trailing_zeros(left)
                for word in range(rows.shape[1]):
                    rows[edges, word] = outputs[circuit.successors[transition, word], lane]
                batch.parents[edges], batch.actions[edges] = first + i, circuit.actions[transition]
                left, edges = left & left - np.uint64(1), edges + np.uint64(1)
        if is_stuck and counters[STUCK] < 0:
            counters[STUCK] = first + i
        batch.ends[i] = edges
    return edges


@inlined
def _drop_repeats(recent: Any, rows: Any, tags: Any, parents: Any, targets: Any, edges: Any) -> Any:
    """Return how many rows are left.

    No jump depends on a row, and the loops are short, so that their cache misses overlap.
    """
    for edge in range(edges):
        tags[edge] = hash_of(rows, edge, rows.shape[1])
    for edge in range(edges):
        slot = tags[edge] % np.uint64(RECENT)
        targets[edge], recent[slot] = recent[slot], edge
    for edge in range(edges):
        last = np.uint64(targets[edge])
        is_new = last >= edge
        for word in range(rows.shape[1]):
            is_new |= rows[edge, word] != rows[last, word]
        targets[edge] = edge if is_new else last
    kept = np.uint64(0)
    for edge in range(edges):
        last = np.uint64(targets[edge])
        for word in range(rows.shape[1]):
            rows[kept, word] = rows[edge, word]
        tags[kept], parents[kept], targets[edge] = tags[edge], parents[edge], kept
        targets[edge] = targets[last]
        kept += np.uint64(last == edge)
    return np.int64(kept)


@inlined
def commit(arrays: Arrays, batch: Batch) -> int:
    """Take in the next batch. If it needs more room, grow the arrays and call again."""
    counters, states, table = arrays.counters, arrays.states, arrays.table
    rows, tags, numbers = batch.rows, batch.tags, batch.numbers
    first, size, kept = counters[EXPANDED], batch.counters[SIZE], batch.counters[ROWS]
    if batch.counters[FAULT] >= 0:
        counters[EXPANDED] = batch.counters[FAULT]
        return FAULTED
    _note(arrays, batch)
    found = counters[FOUND]
    for row in range(kept):
        if row + AHEAD < kept and numbers[row + AHEAD] < 0:
            prefetch_slots(table, tags[row + AHEAD])
        if numbers[row] >= 0:
            continue
        number = probe(table, states, rows, row, tags[row])
        if number < 0:
            if found == len(states):
                counters[FOUND] = found
                return NEEDS_STATES
            for word in range(rows.shape[1]):
                states[found, word] = rows[row, word]
            arrays.parents[found] = batch.parents[row]
            enter(table, ~number, tags[row], found)
            number, found = found, found + 1
        numbers[row] = number
    counters[FOUND] = found
    if len(arrays.offsets):
        before, edges = counters[EDGES], batch.ends[size - 1]
        if before + edges > len(arrays.targets):
            return NEEDS_EDGES
        for edge in range(edges):
            arrays.targets[before + edge] = numbers[batch.targets[edge]]
            arrays.actions[before + edge] = batch.actions[edge]
        for i in range(size):
            arrays.offsets[first + i + 1] = before + batch.ends[i]
            for word in range(len(arrays.seen)):
                arrays.flags[first + i, word] = batch.flags[i, word]
        counters[EDGES] = before + edges
    counters[EXPANDED] = first + size
    return DONE


@inlined
def search(circuit: Circuit, arrays: Arrays, batch: Batch, until: int) -> int:
    """Run many batches on one thread. A long, thin graph has too many to return for each."""
    counters = arrays.counters
    while counters[EXPANDED] < min(counters[FOUND], until):
        size = min(len(batch.ends), counters[FOUND] - counters[EXPANDED])
        look_up(circuit, arrays.states, arrays.table, batch, counters[EXPANDED], size)
        status: int = commit(arrays, batch)
        if status != DONE:
            return status
    return DONE


@inlined
def _note(arrays: Arrays, batch: Batch) -> None:
    """Record the first time that each transition fires or predicate holds, and any deadlock."""
    seen = arrays.seen
    for group in range(len(arrays.fired)):
        new = batch.fired[group] & ~arrays.fired[group]
        while new:
            transition = np.uint64(64 * group) + trailing_zeros(new)
            arrays.first_fired[transition] = batch.first_fired[transition]
            arrays.fired[group], new = arrays.fired[group] | new, new & new - np.uint64(1)
    if arrays.counters[DEADLOCK] < 0:
        arrays.counters[DEADLOCK] = batch.counters[STUCK]
    for i in range(batch.counters[SIZE]):
        for word in range(len(seen)):
            if batch.flags[i, word] & ~seen[word]:
                seen[word] |= batch.flags[i, word]
                for bit in range(64 * word, 64 * word + 64):
                    if _has_bit(seen, bit) and arrays.first_seen[bit] < 0:
                        arrays.first_seen[bit] = arrays.counters[EXPANDED] + i


@inlined
def _has_bit(words: Any, bit: int) -> Any:
    return words[bit >> 6] >> np.uint64(bit & 63) & np.uint64(1) != 0
