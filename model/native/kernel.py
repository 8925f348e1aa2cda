"""The breadth-first search, in numba. It knows a model only by the addresses of two functions.

The array of states is also the queue. A table entry holds 32 bits of a state's hash above its
number plus one; those bits choose the slot and spare most comparisons, and whole states decide.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

# The successors of a batch are looked up together, so that their cache misses overlap.
BATCH = 16
EXPANDED, FOUND, EDGES, DEADLOCK = range(4)  # positions in Arrays.counters
PAUSED, FULL, FAULTED = range(3)
NO_PARENT = 2**32 - 1

_HALF, _LOW, _ONE = np.uint64(32), np.uint64(2**32 - 1), np.uint64(1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Arrays(NamedTuple):
    counters: NDArray[np.int64]
    states: NDArray[np.uint64]
    parents: NDArray[np.uint32]
    table: NDArray[np.uint64]
    first_seen: NDArray[np.int64]  # for each predicate, the first state where it is true, or -1
    fired: NDArray[np.bool_]  # for each action
    # The graph, empty unless liveness or tours need it. Edges that change nothing are left out.
    flags: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    actions: NDArray[np.uint16]


@intrinsic
def call(_: Any, function_address: Any, pointers: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = llvm.IntType(64)
        function = llvm.FunctionType(word, [word] * len(pointers)).as_pointer()
        arguments = [builder.extract_value(values[1], i) for i in range(len(pointers))]
        return builder.call(builder.inttoptr(values[0], function), arguments)

    return types.int64(function_address, pointers), emit


@intrinsic
def _prefetch(_: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer, flag = llvm.IntType(8).as_pointer(), llvm.IntType(32)
        kind = llvm.FunctionType(llvm.VoidType(), [pointer, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(prefetch, [builder.inttoptr(values[0], pointer), flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.void(place), emit


@njit(forceinline=True)
def address(array: Any, row: int) -> Any:
    return np.int64(array.ctypes.data) + row * array.strides[0]


@njit(forceinline=True)
def tag_of(rows: Any, row: int) -> Any:
    mixed = np.uint64(0)
    for word in range(rows.shape[1]):
        mixed = (mixed ^ rows[row, word]) * _GOLDEN
        mixed ^= mixed >> _HALF
    return (mixed * _GOLDEN) >> _HALF


@njit(forceinline=True)
def _home(table: Any, tag: Any) -> Any:
    return np.int64((tag * np.uint64(len(table))) >> _HALF)


@njit(forceinline=True)
def probe(table: Any, states: Any, rows: Any, row: int, tag: Any) -> Any:
    """The slot that has this state, or the empty one where it belongs."""
    slot = _home(table, tag)
    while table[slot]:
        if table[slot] >> _HALF == tag:
            number, difference = np.int64(table[slot] & _LOW) - 1, np.uint64(0)
            for word in range(rows.shape[1]):
                difference |= states[number, word] ^ rows[row, word]
            if not difference:
                break
        slot = (slot + 1) & (len(table) - 1)
    return slot


@njit(cache=True, nogil=True)
def index(table: Any, states: Any, count: int) -> None:
    """Enter distinct states into an empty table."""
    for number in range(count):
        tag = tag_of(states, number)
        table[probe(table, states, states, number, tag)] = tag << _HALF | np.uint64(number + 1)


@njit(cache=True, nogil=True)
def rehash(old: Any, table: Any) -> None:
    for entry in old:
        if entry:
            slot = _home(table, entry >> _HALF)
            while table[slot]:
                slot = (slot + 1) & (len(table) - 1)
            table[slot] = entry


@njit(cache=True, nogil=True)
def search(expand: int, observe: int, width: int, terminal: int, arrays: Arrays, turns: int) -> int:
    """Expand up to `turns` batches. After FULL, grow the arrays and call again."""
    counters, states, parents, table, first_seen, fired, flags, offsets, targets, actions = arrays
    keeps_graph = len(offsets) > 0
    rows = np.empty((BATCH * width + 1, states.shape[1]), np.uint64)
    labels, tags = np.empty(len(rows), np.uint16), np.empty(len(rows), np.uint64)
    ends = np.zeros(BATCH + 1, np.int64)
    observed = np.zeros((BATCH, flags.shape[1]), np.uint64)
    seen = np.zeros(flags.shape[1], np.uint64)
    for _ in range(turns):
        first = counters[EXPANDED]
        size = min(BATCH, counters[FOUND] - first)
        if size == 0:
            break
        for i in range(size):
            state, end = address(states, first + i), ends[i]
            count = call(expand, (state, address(rows, end), address(labels, end), np.int64(0)))
            if count < 0 or call(observe, (state, address(observed, i))) < 0:
                counters[EXPANDED] = first + i
                return FAULTED
            ends[i + 1] = end + count
            for row in range(end, end + count):
                tags[row] = tag_of(rows, row)
                _prefetch(address(table, _home(table, tags[row])))
        for i in range(size):
            source, edges = first + i, counters[EDGES]
            for word in range(len(seen)):
                if observed[i, word] & ~seen[word]:
                    seen[word] |= observed[i, word]
                    for bit in range(64):
                        if seen[word] >> np.uint64(bit) & _ONE and first_seen[64 * word + bit] < 0:
                            first_seen[64 * word + bit] = source
            is_terminal = observed[i, terminal // 64] >> np.uint64(terminal % 64) & _ONE
            if ends[i] == ends[i + 1] and not is_terminal and counters[DEADLOCK] < 0:
                counters[DEADLOCK] = source
            if keeps_graph and edges + width > len(targets):
                return FULL
            for row in range(ends[i], ends[i + 1]):
                fired[labels[row]] = True
                slot = probe(table, states, rows, row, tags[row])
                if not table[slot]:
                    found = counters[FOUND]
                    if found == len(states):
                        return FULL
                    for word in range(rows.shape[1]):
                        states[found, word] = rows[row, word]
                    parents[found] = source
                    table[slot] = tags[row] << _HALF | np.uint64(found + 1)
                    counters[FOUND] = found + 1
                target = np.int64(table[slot] & _LOW) - 1
                if keeps_graph and target != source:
                    targets[edges], actions[edges] = target, labels[row]
                    edges += 1
            if keeps_graph:
                offsets[source + 1] = counters[EDGES] = edges
                for word in range(len(seen)):
                    flags[source, word] = observed[i, word]
            counters[EXPANDED] = source + 1
    return PAUSED
