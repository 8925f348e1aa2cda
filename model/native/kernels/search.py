"""The breadth-first search. It knows a model only as a circuit. See `model/native/kernel.py`."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from model.native.circuit import LANES, Circuit
from model.native.kernel import (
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
from model.native.kernels import lanes
from model.native.kernels.table import (
    address,
    apart,
    enter,
    hash_of,
    home,
    inlined,
    prefetch,
    probe,
)

AHEAD = 24  # rows between a prefetch and its probe, so that their cache misses overlap


@apart
def scout(circuit: Circuit, states: Any, table: Any, batch: Batch, first: int, size: int) -> int:
    if states.shape[1] == 1:  # With a constant, the loops over words are compiled away.
        kept = _expand(circuit, states, batch, first, size, np.int64(1))
    else:
        kept = _expand(circuit, states, batch, first, size, states.shape[1])
    batch.counters[SIZE], batch.counters[ROWS] = size, kept
    for row in range(kept):
        if row + AHEAD < kept:
            prefetch(address(table, home(table, batch.tags[row + AHEAD])))
        batch.numbers[row] = probe(table, states, batch.rows, row, batch.tags[row])
    return DONE


@inlined
def _expand(circuit: Circuit, states: Any, batch: Batch, first: int, size: int, words: int) -> Any:
    (
        counters,
        fired,
        recent,
        wires,
        outputs,
        flags,
        ends,
        rows,
        tags,
        parents,
        _,
        targets,
        actions,
    ) = batch
    counters[STUCK], counters[FAULT] = -1, -1
    kept, edges = np.uint64(0), np.uint64(0)  # Unsigned, or numba allows for negative indexes.
    for i in range(size):
        source, lane, is_stuck = np.uint64(first + i), np.uint64(i % LANES), True
        if lane == 0:
            lanes.run(circuit, states, first + i, min(LANES, size - i), wires, outputs)
        if outputs[circuit.fault, lane]:
            counters[FAULT] = source
            break
        for word in range(len(circuit.flags)):
            flags[i, word] = outputs[circuit.flags[word], lane]
        for group in range(len(circuit.enabled)):
            left = outputs[circuit.enabled[group], lane]
            # No jumps in here: a processor could predict none of them.
            while left:
                transition = np.uint64(64 * group) + trailing_zeros(left)
                left, is_stuck = left & left - np.uint64(1), False
                for word in range(words):
                    rows[kept, word] = outputs[circuit.successors[transition, word], lane]
                tag, action = hash_of(rows, kept, words), circuit.actions[transition]
                slot = tag % np.uint64(RECENT)
                last = min(np.uint64(recent[slot]), kept)
                changes, is_new = False, last == kept
                for word in range(words):
                    changes |= rows[kept, word] != states[source, word]
                    is_new |= rows[kept, word] != rows[last, word]
                tags[kept], parents[kept], fired[action] = tag, source, True
                targets[edges], actions[edges] = kept if is_new else last, action
                recent[slot] = kept if is_new & changes else last
                kept += np.uint64(is_new & changes)
                edges += np.uint64(changes)
        if is_stuck and counters[STUCK] < 0 and not _has_bit(flags[i], TERMINAL):
            counters[STUCK] = source
        ends[i] = edges
    return np.int64(kept)


@apart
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
            prefetch(address(table, home(table, tags[row + AHEAD])))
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


@apart
def search(circuit: Circuit, arrays: Arrays, batch: Batch, until: int) -> int:
    """On one thread. A long and thin graph has too many batches to come back to Python for each."""
    counters = arrays.counters
    while counters[EXPANDED] < min(counters[FOUND], until):
        size = min(len(batch.ends), counters[FOUND] - counters[EXPANDED])
        scout(circuit, arrays.states, arrays.table, batch, counters[EXPANDED], size)
        status: int = commit(arrays, batch)
        if status != DONE:
            return status
    return DONE


@inlined
def _note(arrays: Arrays, batch: Batch) -> None:
    """The actions and predicates that show for the first time, and the first deadlock."""
    seen = arrays.seen
    for action in range(len(arrays.fired)):
        arrays.fired[action] |= batch.fired[action]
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
