"""Runs the search kernel: owns its arrays, grows them within the limits, and shows progress."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from model.native import kernel
from model.native.codegen import NativeCode
from model.native.kernel import DEADLOCK, EDGES, EXPANDED, FOUND
from model.records import Codes

BATCHES_PER_CALL = 8192
FIRST_CAPACITY = 1024
OPTIMIZE_AT = 500_000  # states; a smaller search is over sooner than LLVM's optimizer


@dataclass(frozen=True)
class Limits:
    states: int = kernel.NO_PARENT // 2
    memory: int = 4 * 2**30  # bytes


class Search:
    def __init__(
        self, code: NativeCode, initial: list[Codes], actions: int, limits: Limits, keep_graph: bool
    ) -> None:
        self._code, self._limits, self._keep_graph = code, limits, keep_graph
        self.stopped_by: str | None = None
        self.faulted_at: int | None = None
        count = len(initial)
        graph_rows = count if keep_graph else 0
        self.arrays = kernel.Arrays(
            counters=np.array([0, count, 0, -1], np.int64),
            states=np.array([code.packing.pack(state) for state in initial], np.uint64),
            parents=np.full(count, kernel.NO_PARENT, np.uint32),
            table=np.zeros(_table_size(count), np.uint64),
            first_seen=np.full(64 * code.flag_words, -1, np.int64),
            fired=np.zeros(actions, np.bool_),
            flags=np.zeros((graph_rows, code.flag_words), np.uint64),
            offsets=np.zeros(graph_rows + keep_graph, np.int64),
            targets=np.zeros(0, np.uint32),
            actions=np.zeros(0, np.uint16),
        )
        kernel.index(self.arrays.table, self.arrays.states, count)

    @property
    def found(self) -> int:
        return int(self.arrays.counters[FOUND])

    @property
    def expanded(self) -> int:
        return int(self.arrays.counters[EXPANDED])

    @property
    def deadlock(self) -> int:
        return int(self.arrays.counters[DEADLOCK])

    def run(self, terminal: int, title: str, quietly: bool = False) -> None:
        """Search to the end. `terminal` is the predicate that excuses a state with no successor."""
        code, off = self._code, quietly or None
        with tqdm(desc=title, unit=" states", unit_scale=True, leave=False, disable=off) as bar:
            while self.expanded < self.found and not self.stopped_by:
                if self.found >= OPTIMIZE_AT and not code.is_optimized:
                    code.optimize()
                status = kernel.search(
                    code.expand,
                    code.observe,
                    code.max_successors,
                    terminal,
                    self.arrays,
                    BATCHES_PER_CALL,
                )
                if status == kernel.FAULTED:
                    self.faulted_at = self.expanded
                    return
                if status == kernel.FULL:
                    self._grow()
                bar.total = self.found
                bar.update(self.expanded - bar.n)

    def state(self, number: int) -> Codes:
        return self._code.packing.unpack(self.arrays.states[number])

    def path_to(self, number: int) -> list[Codes]:
        path = [number]
        while (parent := int(self.arrays.parents[path[-1]])) != kernel.NO_PARENT:
            path.append(parent)
        return [self.state(each) for each in reversed(path)]

    def has_room_for(self, extra_bytes: int) -> bool:
        if sum(array.nbytes for array in self.arrays) + extra_bytes > self._limits.memory:
            self.stopped_by = "--max-memory"
        return not self.stopped_by

    def _grow(self) -> None:
        arrays = self.arrays
        needed = int(arrays.counters[EDGES]) + self._code.max_successors
        if self._keep_graph and needed > len(arrays.targets):
            self._resize(targets=2 * needed, actions=2 * needed)
            return
        rows = min(max(2 * len(arrays.states), FIRST_CAPACITY), self._limits.states)
        if rows <= len(arrays.states):
            self.stopped_by = "--max-states"
            return
        slots = _table_size(rows)
        if slots > len(arrays.table) and self.has_room_for(slots * arrays.table.itemsize):
            self.arrays = arrays._replace(table=np.zeros(slots, np.uint64))
            kernel.rehash(arrays.table, self.arrays.table)
        del arrays  # The old table goes before the other arrays grow.
        self._resize(states=rows, parents=rows)
        if self._keep_graph:
            self._resize(flags=rows, offsets=rows + 1)

    def _resize(self, **lengths: int) -> None:
        for name, length in lengths.items():
            old: NDArray[Any] = getattr(self.arrays, name)
            new = np.empty((length, *old.shape[1:]), old.dtype)  # Untouched pages cost nothing.
            if self.has_room_for(new.nbytes):
                new[: len(old)] = old
                self.arrays = self.arrays._replace(**{name: new})


def _table_size(rows: int) -> int:
    """A power of two that leaves at least half of the table empty."""
    return 1 << (2 * rows - 1).bit_length()
