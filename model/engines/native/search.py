"""Runs the search kernel: owns its arrays, grows them within the limits, and shows progress."""

import itertools
import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from model.engines.limits import MACHINES_MEMORY, SURELY_FREE, Limits, spare_memory
from model.engines.native import kernel
from model.engines.native.calls import call, each_at_once
from model.engines.native.circuit import FIRST_INPUT, LANES, Circuit
from model.engines.native.kernel import DEADLOCK, EDGES, EXPANDED, FOUND
from model.engines.native.packing import Packing
from model.engines.native.turns import Turns
from model.lang.records import Codes

BATCH_WORDS = 2**18  # the room for a batch's successors
STATES_PER_TURN = 2**17  # between two looks at the progress bar
THREADS_AT = 200_000  # states
FIRST_CAPACITY = 768


class Search:
    def __init__(
        self,
        circuit: Circuit,
        packing: Packing,
        initial: list[Codes],
        limits: Limits,
        keep_graph: bool,
    ) -> None:
        self.circuit, self.packing = circuit, packing
        self._limits, self._keep_graph = limits, keep_graph
        self.stopped_by: str | None = None
        self.faulted_at: int | None = None
        count, flag_words = len(initial), len(circuit.flags)
        graph_rows = count if keep_graph else 0
        self.arrays = kernel.Arrays(
            counters=np.array([0, count, 0, -1], np.int64),
            states=np.array([packing.pack(state) for state in initial], np.uint64),
            parents=np.full(count, kernel.NO_PARENT, np.uint32),
            table=np.zeros(_table_size(count), np.uint64),
            seen=np.zeros(flag_words, np.uint64),
            first_seen=np.full(64 * flag_words, -1, np.int64),
            fired=np.zeros(len(circuit.enabled), np.uint64),
            first_fired=np.full(64 * len(circuit.enabled), -1, np.int64),
            flags=np.zeros((graph_rows, flag_words), np.uint64),
            offsets=np.zeros(graph_rows + keep_graph, np.int64),
            targets=np.zeros(0, np.uint32),
            actions=np.zeros(0, np.uint16),
        )
        call("table.index", self.arrays.table, self.arrays.states, count)
        self._batch_size = max(1, BATCH_WORDS // max(1, circuit.successors.size))
        self._batches = [self._new_batch()]  # one for each thread

    @property
    def found(self) -> int:
        return int(self.arrays.counters[FOUND])

    @property
    def expanded(self) -> int:
        return int(self.arrays.counters[EXPANDED])

    @property
    def deadlock(self) -> int:
        return int(self.arrays.counters[DEADLOCK])

    @property
    def fired(self) -> set[int]:
        """The actions that were enabled somewhere."""
        bits = np.unpackbits(self.arrays.fired.astype("<u8").view(np.uint8), bitorder="little")
        return set(self.circuit.actions[np.flatnonzero(bits)].tolist())

    def run(self, title: str, quietly: bool = False) -> None:
        off, start = quietly or None, time.monotonic()
        with tqdm(desc=title, unit=" states", unit_scale=True, leave=False, disable=off) as bar:
            while self.expanded < self.found and self._may_go_on:
                if self.threads > 1 and self.found - self.expanded >= 2 * self._batch_size:
                    self._run_in_threads()
                else:
                    batch, until = self._batches[0], self.expanded + STATES_PER_TURN
                    self._settle(
                        call("search.search", self.circuit, self.arrays, batch, until), batch
                    )
                bar.total = self.found
                bar.update(self.expanded - bar.n)
                is_late = time.monotonic() - start > (self._limits.seconds or math.inf)
                if is_late and self.expanded < self.found:
                    self.stopped_by = "--max-seconds"

    @property
    def threads(self) -> int:
        return self._limits.threads if self.found >= THREADS_AT else 1

    @property
    def _may_go_on(self) -> bool:
        return not self.stopped_by and self.faulted_at is None

    def _run_in_threads(self) -> None:
        threads, size = self.threads, self._batch_size
        turns = Turns(
            self.expanded, self.found, size, self.expanded + 2 * threads * STATES_PER_TURN
        )
        self._batches += [self._new_batch() for _ in range(threads - len(self._batches))]

        def take_turns(batch: kernel.Batch) -> None:
            while (first := turns.claim()) is not None:
                self._look_up(batch, first)
                if not turns.wait_to_commit(first):
                    return
                if (status := call("search.commit", self.arrays, batch)) != kernel.DONE:
                    with turns.alone():
                        self._settle(status, batch)
                if not self._may_go_on:
                    return turns.end()
                turns.committed(self.found)

        def work(batch: kernel.Batch) -> None:
            try:
                take_turns(batch)
            except BaseException:
                turns.end()  # Else the others would wait for this one's turn.
                raise

        each_at_once(work, self._batches, threads)

    def _look_up(self, batch: kernel.Batch, first: int) -> None:
        states, table = self.arrays.states, self.arrays.table
        call("search.look_up", self.circuit, states, table, batch, first, self._batch_size)

    def _settle(self, status: int, batch: kernel.Batch) -> None:
        while status != kernel.DONE:
            try:
                if status == kernel.FAULTED:
                    self.faulted_at = self.expanded
                elif status == kernel.NEEDS_STATES:
                    self._grow()
                else:
                    more = batch.ends[batch.counters[kernel.SIZE] - 1]
                    edges = 2 * int(self.arrays.counters[EDGES] + more)
                    self._resize(targets=edges, actions=edges)
            except MemoryError:  # What has been found so far still counts.
                self.stopped_by = MACHINES_MEMORY
            if not self._may_go_on:
                return
            status = call("search.commit", self.arrays, batch)

    def _new_batch(self) -> kernel.Batch:
        size, circuit, words = self._batch_size, self.circuit, self.packing.words
        room = size * len(circuit.actions)
        return kernel.Batch(
            counters=np.zeros(4, np.int64),
            fired=np.zeros_like(self.arrays.fired),
            first_fired=np.full_like(self.arrays.first_fired, -1),
            recent=np.zeros(kernel.RECENT, np.uint32),
            wires=_aligned(FIRST_INPUT + 64 * words + len(circuit.gates), LANES // 64),
            outputs=_aligned(len(circuit.outputs), LANES),
            flags=np.empty((size, len(circuit.flags)), np.uint64),
            ends=np.empty(size, np.int64),
            rows=np.empty((room, words), np.uint64),
            tags=np.empty(room, np.uint64),
            parents=np.empty(room, np.uint32),
            numbers=np.empty(room, np.int64),
            targets=np.empty(room, np.uint32),
            actions=np.empty(room, np.uint16),
        )

    @property
    def lanes(self) -> int:
        return min(LANES, self._batch_size)

    def outputs(self, numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
        """Run the circuit again on up to `lanes` states. Each has a column."""
        batch, rows = self._batches[0], self.arrays.states[numbers]
        no_table = np.zeros(2, np.uint64)
        call("search.look_up", self.circuit, rows, no_table, batch, 0, len(rows))
        return batch.outputs[:, : len(rows)].copy()

    def state(self, number: int) -> Codes:
        return self.packing.unpack(self.arrays.states[number])

    def path_to(self, number: int) -> list[Codes]:
        path = [number]
        while (parent := int(self.arrays.parents[path[-1]])) != kernel.NO_PARENT:
            path.append(parent)
        return [self.state(each) for each in reversed(path)]

    def has_room_for(self, extra_bytes: int) -> bool:
        if sum(array.nbytes for array in self.arrays) + extra_bytes > self._limits.memory:
            self.stopped_by = "--max-memory"
        elif extra_bytes > SURELY_FREE and extra_bytes > spare_memory():
            self.stopped_by = MACHINES_MEMORY
        return not self.stopped_by

    def threads_that_fit(self, bytes_each: int) -> int:
        """As many as there is room for, and at least one."""
        if self.threads == 1:
            return 1
        room = self._limits.memory - sum(array.nbytes for array in self.arrays)
        return max(1, min(self.threads, min(room, spare_memory()) // bytes_each))

    def _grow(self) -> None:
        arrays = self.arrays
        fitting = 3 * _table_size(len(arrays.states) + 1) // 4  # all that its table takes
        rows = min(max(fitting, FIRST_CAPACITY), self._limits.states)
        if rows <= len(arrays.states):
            self.stopped_by = "--max-states"
            return
        slots = _table_size(rows)
        if slots > len(arrays.table) and self.has_room_for(slots * arrays.table.itemsize):
            self.arrays = arrays._replace(table=np.zeros(slots, np.uint64))
            _rehash(arrays.table, self.arrays.table, self.threads)
        del arrays  # The old table goes before the other arrays grow.
        self._resize(states=rows, parents=rows)
        if self._keep_graph:
            self._resize(flags=rows, offsets=rows + 1)

    def _resize(self, **lengths: int) -> None:
        for name, length in lengths.items():
            old: NDArray[Any] = getattr(self.arrays, name)
            shape = (length, *old.shape[1:])
            if self.has_room_for(math.prod(shape) * old.itemsize):
                new = np.empty(shape, old.dtype)
                new[: len(old)] = old
                self.arrays = self.arrays._replace(**{name: new})


def _rehash(old: NDArray[np.uint64], table: NDArray[np.uint64], threads: int) -> None:
    def empty_slot_from(slot: int) -> int:
        return next(each for each in itertools.count(slot) if not old[each % len(old)])

    cuts = [empty_slot_from(len(old) * part // threads) for part in range(threads + 1)]
    each_at_once(
        lambda part: call("table.rehash", old, table, *part), itertools.pairwise(cuts), threads
    )


def _aligned(rows: int, words: int) -> NDArray[np.uint64]:
    """A zeroed array that starts on a cache line, so that no wire straddles two."""
    room = np.zeros(rows * words + 8, np.uint64)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + rows * words].reshape(rows, words)


def _table_size(rows: int) -> int:
    """A power of two that leaves at least a quarter of the table empty."""
    return 1 << ((4 * rows - 1) // 3).bit_length()
