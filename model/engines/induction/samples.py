"""Sample states, kept so that it is quick to ask whether any has some given values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from model.compiler import ir
from model.engines.native import walks
from model.engines.native.codegen import NativeCode
from model.lang.records import Codes

MAX_VALUES = 256  # Inferred lemmas say nothing of a slot that has more.
BATCH_SIZE = 2**15
REACHABLE = 0  # the origin of the samples that come from an initial state

# The states in which each of some slots has one of some codes.
Cube = tuple[tuple[int, tuple[int, ...]], ...]


@dataclass
class Batch:
    """`having[slot][code]` has a bit for each state: an intersection is one `&` of two ints."""

    having: dict[int, list[int]]
    states: NDArray[np.uint64]
    origins: NDArray[np.int64]

    def having_any(self, slot: int, codes: tuple[int, ...]) -> int:
        having = self.having[slot]
        found = having[codes[0]]
        for code in codes[1:]:
            found |= having[code]
        return found

    def inside(self, cube: Cube) -> int:
        found = (1 << len(self.states)) - 1
        for slot, codes in cube:
            if not (found := found & self.having_any(slot, codes)):
                break
        return found

    def extend(self, other: "Batch") -> None:
        for slot, mine in self.having.items():
            for code, more in enumerate(other.having[slot]):
                if more:
                    mine[code] |= more << len(self.states)
        self.states = np.concatenate([self.states, other.states])
        self.origins = np.concatenate([self.origins, other.origins])


@dataclass
class Walked:
    states: NDArray[np.uint64]
    broken: dict[ir.Expr, Codes] = field(default_factory=dict)  # each with the state before
    faults_in: Codes | None = None


class Samples:
    def __init__(self, program: ir.Program, watched: Sequence[ir.Expr]) -> None:
        self._watched = watched
        self._code = NativeCode(program, [ir.not_(claim) for claim in watched], ir.FALSE)
        sizes = (slot.max_code + 1 for slot in program.slots)
        self.sizes = {slot: size for slot, size in enumerate(sizes) if 1 < size <= MAX_VALUES}
        self.batches: list[Batch] = []

    def walk(self, starts: Sequence[Codes], count: int) -> Walked:
        """Walk from these states to about `count` more, with all successors of a single start."""
        code = self._code
        room = len(starts) + code.max_successors + count
        states = np.empty((room, code.packing.words), np.uint64)
        states[: len(starts)] = [code.packing.pack(state) for state in starts]
        parents, flags = np.arange(room), np.zeros((room, code.flag_words), np.uint64)
        size, faulted = walks.walk(code, states, parents, flags, len(starts))
        walked = Walked(states[:size])
        if faulted != walks.NO_FAULT:
            walked.faults_in = code.packing.unpack(states[faulted])
        met = np.bitwise_or.reduce(flags[:size]).tolist()
        for bit, claim in enumerate(self._watched):
            if mask := met[bit // 64] & 1 << bit % 64:
                first = np.flatnonzero(flags[:size, bit // 64] & np.uint64(mask))[0]
                walked.broken[claim] = code.packing.unpack(states[parents[first]])
        return walked

    def add(self, walked: Walked, origin: int) -> list[Batch]:
        parts = np.split(walked.states, range(BATCH_SIZE, len(walked.states), BATCH_SIZE))
        added = [self._batch(part, np.full(len(part), origin)) for part in parts]
        for batch in added:
            if self.batches and len(self.batches[-1].states) + len(batch.states) <= BATCH_SIZE:
                self.batches[-1].extend(batch)
            else:
                self.batches.append(batch)
        return added

    def remove(self, origin: int) -> None:
        for place, batch in enumerate(self.batches):
            if not (others := batch.origins != origin).all():
                self.batches[place] = self._batch(batch.states[others], batch.origins[others])

    def has(self, cube: Cube) -> bool:
        return any(batch.inside(cube) for batch in self.batches)

    def agreeing(self, state: Codes, slots: Sequence[int]) -> tuple[Codes, int] | None:
        """The oldest sample that has this state's codes in these slots, and its origin."""
        cube = tuple((slot, (state[slot],)) for slot in slots)
        for batch in self.batches:
            if inside := batch.inside(cube):
                first = (inside & -inside).bit_length() - 1
                return self._code.packing.unpack(batch.states[first]), int(batch.origins[first])
        return None

    def _batch(self, states: NDArray[np.uint64], origins: NDArray[np.int64]) -> Batch:
        words, having = np.ascontiguousarray(states.T), {}
        for slot, size in self.sizes.items():
            place = self._code.packing.fields[slot]
            codes = (words[place.word] >> place.shift).astype(np.uint8) & place.mask
            rows = np.packbits(codes == np.arange(size, dtype=np.uint8)[:, None], 1, "little")
            having[slot] = [int.from_bytes(row.tobytes(), "little") for row in rows]
        return Batch(having, states, origins)
