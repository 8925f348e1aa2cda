"""Chooses states that a search has expanded, and compares its circuit with CPython on them.

A small search is compared in full. Of a larger one, states from every depth are compared on all
actions and predicates. Each action also gets states where it changes different bits, and each
predicate a state for each value.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from model.compiler import ir
from model.engines.crosscheck import CrossCheck
from model.engines.native import kernel
from model.engines.native.search import Search
from model.lang.records import Codes

MIN_WORK = 14_000
WORK_PER_STATE = 0.02  # so that a long search has a larger sample
POOL = 512  # states to choose from


def compare_search(
    program: ir.Program,
    search: Search,
    bits: Mapping[ir.Expr, int],
    work: int,
    stops_at: Collection[str] = (),
) -> None:
    """`bits` has the flag of each predicate. Where a witness of `stops_at` holds, nothing moves."""
    if not search.expanded:
        return
    check = CrossCheck(program)
    work = int(max(MIN_WORK, work) + WORK_PER_STATE * search.expanded)
    count = max(2, work // 2 // check.cost_of_state)
    if search.expanded * check.cost_of_state <= 2 * work:
        count = search.expanded
    whole = _over_depths(check, search, count)
    sample = _Sample(check, search, _pool(search, whole), bits, stops_at)
    for lane in range(len(whole)):
        sample.compare_state(lane)
    if len(whole) < search.expanded:
        sample.compare_each_value()
        sample.compare_each_action(work // 2 // check.cost_of_step)


def _over_depths(check: CrossCheck, search: Search, count: int) -> list[int]:
    """States are numbered by depth, so the ancestors of the last one mark the depths off."""
    if count >= search.expanded:
        return list(range(search.expanded))
    ends = [search.expanded, search.expanded - 1]
    while len(ends) < POOL and search.arrays.parents[ends[-1]] != kernel.NO_PARENT:
        ends.append(int(search.arrays.parents[ends[-1]]))
    # A graph that is deeper than that is narrow, and its numbers are spread as its depths are.
    ends = (
        sorted({0, *ends})
        if len(ends) < POOL
        else list(range(search.expanded + 1)[:: ends[0] // POOL + 1])
    )
    chosen = []
    for turn in range(count):
        depth = int((turn + check.random.random()) / count * (len(ends) - 1))
        chosen.append(check.random.randrange(ends[depth], ends[depth + 1]))
    return list(dict.fromkeys(chosen))


def _pool(search: Search, first: list[int]) -> list[int]:
    """Those states, the first that has each predicate or transition, and others from all over."""
    total, arrays = search.expanded, search.arrays
    stride = next(n for n in itertools.count(int(0.618 * total) + 1) if math.gcd(n, total) == 1)
    earliest = [*arrays.first_seen.tolist(), *arrays.first_fired.tolist()]
    pool = first + [number for number in earliest if 0 <= number < total]
    pool += [turn * stride % total for turn in range(min(POOL, total))]
    return list(dict.fromkeys(pool))


def _bits_of(words: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """From a row for each word, a row for each bit."""
    octets = np.ascontiguousarray(words.T.astype("<u8")).view(np.uint8)
    return np.unpackbits(octets, axis=1, bitorder="little").T.astype(np.bool_)


class _Sample:
    """The circuit's answers for some states, each of which has a lane."""

    def __init__(
        self,
        check: CrossCheck,
        search: Search,
        numbers: list[int],
        bits: Mapping[ir.Expr, int],
        stops_at: Collection[str],
    ) -> None:
        self._check, self._search, self._numbers = check, search, numbers
        circuit, program = search.circuit, check.program
        parts = np.split(np.array(numbers), range(search.lanes, len(numbers), search.lanes))
        self._outputs = np.hstack([search.outputs(part) for part in parts])
        self._enabled = _bits_of(self._outputs[circuit.enabled])
        self._moves = _bits_of(self._outputs[circuit.moves])
        flags = _bits_of(self._outputs[circuit.flags])
        self._terminal, self._truths = flags[kernel.TERMINAL], {}
        for position, (each, _) in enumerate(check.predicates):
            if each.value in bits:
                self._truths[position] = flags[bits[each.value]]
            elif ir.not_(each.value) in bits:  # A search looks for where an invariant is false.
                self._truths[position] = ~flags[bits[ir.not_(each.value)]]
        self._stops = np.zeros(len(numbers), np.bool_)
        for each in program.witnesses:
            self._stops |= flags[bits[each.value]] & (each.source.name in stops_at)
        self._transitions: list[list[int]] = [[] for _ in program.spec.actions]
        for number, transition in enumerate(program.transitions):
            self._transitions[transition.action].append(number)

    def compare_state(self, lane: int) -> None:
        state = self._state(lane)
        self._check.truths(state, {p: bool(row[lane]) for p, row in self._truths.items()}, True)
        self._check.terminal(state, bool(self._terminal[lane]), True)
        for action in range(len(self._transitions)) if not self._stops[lane] else ():
            self._compare_step(lane, state, action)

    def compare_each_value(self) -> None:
        lanes: dict[int, dict[int, bool | None]] = {}
        for position, row in self._truths.items():
            for holds in (False, True):
                if len(having := np.flatnonzero(row == holds)):
                    # Decoding a state costs more than a predicate does.
                    lane = next((each for each in lanes if row[each] == holds), int(having[0]))
                    lanes.setdefault(lane, {})[position] = holds
        for lane, found in lanes.items():
            self._check.truths(self._state(lane), found, True)

    def compare_each_action(self, count: int) -> None:
        """Actions take turns. Each gets one at least, whatever `count` is."""
        queues = [self._unlike(action) for action in range(len(self._transitions))]
        for turn in itertools.count():
            steps = [
                (lane, a) for a, queue in enumerate(queues) for lane in itertools.islice(queue, 1)
            ]
            for lane, action in steps:
                if turn and count <= 0:
                    return
                count -= len(self._transitions[action])
                self._compare_step(lane, self._state(lane), action)
            if not steps:
                return

    def _unlike(self, action: int) -> Iterator[int]:
        """Lanes where it is enabled, no two of which it changes alike, in a random order."""
        lanes: dict[tuple[int, bytes], int] = {}
        for number in self._transitions[action]:
            enabled = np.flatnonzero(self._enabled[number])
            after = self._outputs[self._search.circuit.successors[number]][:, enabled].T
            before = self._search.arrays.states[np.array(self._numbers)[enabled]]
            for lane, change in zip(enabled.tolist(), before ^ after, strict=True):
                lanes.setdefault((number, change.tobytes()), lane)
        found = list(dict.fromkeys(lanes.values()))
        return iter(self._check.random.sample(found, len(found)))

    def _state(self, lane: int) -> Codes:
        return self._search.state(self._numbers[lane])

    def _compare_step(self, lane: int, state: Codes, action: int) -> None:
        search = self._search
        found = {
            search.packing.unpack(self._outputs[search.circuit.successors[number], lane])
            if self._moves[number, lane]
            else state
            for number in self._transitions[action]
            if self._enabled[number, lane]
        }
        self._check.step(state, action, found, True)
