"""The breadth-first search, in numba. It knows a model only by the addresses of two functions.

The array of states is also the queue, and is taken a batch at a time. `scout` expands a batch and
looks up its successors; it changes nothing else, so any number of threads may do so at once.
`commit` numbers the successors that are new, one batch after another. Whatever a scout does not
find, the commit looks up again, so each state gets the number that a single thread would give it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.native.table import (
    address,
    call,
    enter,
    hash_of,
    home,
    inlined,
    kernel,
    prefetch,
    probe,
)

EXPANDED, FOUND, EDGES, DEADLOCK = range(4)  # positions in Arrays.counters
SIZE, ROWS, STUCK, FAULT = range(4)  # positions in Batch.counters; the last two are states, or -1
DONE, NEEDS_STATES, NEEDS_EDGES, FAULTED = range(4)
NO_PARENT = 2**32 - 1
RECENT = 2**15  # entries in Batch.recent, which fit in a core's own cache
AHEAD = 24  # rows between a prefetch and its probe, so that their cache misses overlap


class Model(NamedTuple):
    expand: int
    observe: int
    terminal: int  # the predicate that excuses a state with no successor


class Arrays(NamedTuple):
    counters: NDArray[np.int64]
    states: NDArray[np.uint64]
    parents: NDArray[np.uint32]
    table: NDArray[np.uint64]
    seen: NDArray[np.uint64]  # a bit for each predicate that has been true
    first_seen: NDArray[np.int64]  # for each predicate, the first state where it is true, or -1
    fired: NDArray[np.bool_]  # for each action
    # The graph, empty unless liveness or tours need it. Edges that change nothing are left out.
    flags: NDArray[np.uint64]
    offsets: NDArray[np.int64]
    targets: NDArray[np.uint32]
    actions: NDArray[np.uint16]


class Batch(NamedTuple):
    """What a scout has found out."""

    counters: NDArray[np.int64]
    fired: NDArray[np.bool_]
    # Neighbours in the queue share many successors. This has the last row with each hash.
    recent: NDArray[np.uint32]
    # For each state:
    flags: NDArray[np.uint64]
    ends: NDArray[np.int64]  # of its edges
    # For each successor, less most repeats:
    rows: NDArray[np.uint64]
    tags: NDArray[np.uint64]
    parents: NDArray[np.uint32]
    numbers: NDArray[np.int64]  # negative until it is found or added
    # For each edge:
    targets: NDArray[np.uint32]  # rows
    actions: NDArray[np.uint16]


@kernel
def scout(model: Model, states: Any, table: Any, batch: Batch, first: int, size: int) -> None:
    if states.shape[1] == 1:  # With a constant, the loops over words are compiled away.
        kept = _expand(model, states, batch, first, size, 1)
    else:
        kept = _expand(model, states, batch, first, size, states.shape[1])
    batch.counters[SIZE], batch.counters[ROWS] = size, kept
    for row in range(kept):
        if row + AHEAD < kept:
            prefetch(address(table, home(table, batch.tags[row + AHEAD])))
        batch.numbers[row] = probe(table, states, batch.rows, row, batch.tags[row])


@inlined
def _expand(model: Model, states: Any, batch: Batch, first: int, size: int, words: int) -> Any:
    counters, fired, recent, flags, ends, rows, tags, parents, _, targets, actions = batch
    counters[STUCK], counters[FAULT] = -1, -1
    kept, edges = np.uint64(0), np.uint64(0)  # Unsigned, or numba allows for negative indexes.
    for i in range(size):
        source, start, labels = np.uint64(first + i), kept, edges
        state, room = address(states, first + i), address(rows, np.int64(start))
        count = call(model.expand, (state, room, address(actions, np.int64(labels)), np.int64(0)))
        if count < 0 or call(model.observe, (state, address(flags, i))) < 0:
            counters[FAULT] = source
            break
        if count == 0 and counters[STUCK] < 0 and not _has_bit(flags[i], model.terminal):
            counters[STUCK] = source
        # No jumps in here: a processor could predict none of them.
        for k in range(np.uint64(count)):
            row, action = start + k, actions[labels + k]
            tag = hash_of(rows, row, words)
            slot = tag % np.uint64(RECENT)
            last = min(np.uint64(recent[slot]), kept)
            changes, is_new = False, last == kept
            for word in range(words):
                changes |= rows[row, word] != states[source, word]
                is_new |= rows[row, word] != rows[last, word]
                rows[kept, word] = rows[row, word]
            tags[kept], parents[kept], fired[action] = tag, source, True
            targets[edges], actions[edges] = kept if is_new else last, action
            recent[slot] = kept if is_new & changes else last
            kept += np.uint64(is_new & changes)
            edges += np.uint64(changes)
        ends[i] = edges
    return np.int64(kept)


@kernel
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


@kernel
def search(model: Model, arrays: Arrays, batch: Batch, until: int) -> int:
    """On one thread. A long and thin graph has too many batches to come back to Python for each."""
    counters = arrays.counters
    while counters[EXPANDED] < min(counters[FOUND], until):
        size = min(len(batch.ends), counters[FOUND] - counters[EXPANDED])
        scout(model, arrays.states, arrays.table, batch, counters[EXPANDED], size)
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
