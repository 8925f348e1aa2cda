"""Visits every reachable state, breadth first, so that counterexamples are shortest."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from model.compiler import ir, stored
from model.engines import conditions
from model.engines.crosscheck.searched import compare_search
from model.engines.lasso import Lasso, find_lasso, recurrent
from model.engines.limits import Limits, initial_states
from model.engines.native import circuit, cycles
from model.engines.native.calls import each_at_once
from model.engines.native.codegen import NativeCode
from model.engines.native.cycles import Mask
from model.engines.native.packing import Packing
from model.engines.native.search import Search
from model.lang.declarations import Fairness, Instance, names
from model.lang.errors import UsageError
from model.lang.outcome import NO_DEADLOCK, Behaviour, Judgement, Outcome, Verdict
from model.traces import replay

OPTIMIZE_AT = 500_000  # states; with fewer, optimizing takes longer than it saves
MAX_ACTIONS = 2**16  # An edge's label has 16 bits.
_FAIRNESS = {None: cycles.UNFAIR, Fairness.WEAK: cycles.WEAK, Fairness.STRONG: cycles.STRONG}


def explore(program: ir.Program, limits: Limits, title: str = "") -> Outcome:
    explorer = Explorer(program, limits)
    explorer.search_states(title)
    return explorer.outcome()


class Explorer:
    """`watched` are more conditions to look out for. With `windows`, it keeps the graph, to judge
    the behaviours that avoid them. A state inside one of `stops_at` gets no successors."""

    def __init__(
        self,
        program: ir.Program,
        limits: Limits,
        watched: Iterable[ir.Expr] = (),
        windows: Collection[str] = (),
        stops_at: Collection[str] = (),
    ) -> None:
        self._stops_at, self._work = stops_at, limits.crosscheck
        self._program, self._spec = program, program.spec
        if len(self._spec.actions) > MAX_ACTIONS:
            raise UsageError(f"{self._spec.name} has over {MAX_ACTIONS} instances of its actions")
        terminal = ir.any_of(each.value for each in program.terminals)
        wanted = program.witnesses + [part for pair in program.liveness for part in pair]
        observed = [terminal, *(each.value for each in wanted)]  # The first is kernel.TERMINAL.
        observed += [ir.not_(each.value) for each in program.invariants]
        watched, has_windows = list(watched), bool(windows or stops_at)
        observed += [*watched, *([conditions.stuck(program)] if has_windows else [])]
        self._bits = {value: bit for bit, value in enumerate(dict.fromkeys(observed))}
        fault = ir.any_of(each.fault for each in wanted + program.invariants + program.terminals)
        packing = Packing(program.slots)
        stop = [ir.Check(conditions.inside(program, stops_at), False)] if stops_at else []
        steps = [dataclasses.replace(t, checks=(*stop, *t.checks)) for t in program.transitions]
        build = functools.partial(circuit.build, packing, steps, list(self._bits), fault)
        if program.origin:
            inputs = f"{program.origin} {stored.describe(watched)} {has_windows} {[*stops_at]}"
            gates = circuit.kept(inputs, build)
        else:
            gates = build()
        initial = [*program.initial] or initial_states(self._spec, limits)
        self.initial = len(initial)
        keeps_graph = bool(program.liveness or program.goals or has_windows)
        self.search = Search(gates, packing, initial, limits, keeps_graph)
        self._recurrent: dict[bytes, Mask] = {}  # by the fairness of each action

    @functools.cached_property
    def code(self) -> NativeCode:
        """The successor function with each edge's goals, for the tours."""
        code = NativeCode(self._program, [], ir.FALSE)
        if self.search.found >= OPTIMIZE_AT:
            code.optimize()
        return code

    def search_states(self, title: str = "", quietly: bool = False) -> None:
        self.search.run(title, quietly)
        if self.search.faulted_at is not None:
            replay.raise_fault(self._spec, Behaviour(self.search.path_to(self.search.faulted_at)))
        compare_search(self._program, self.search, self._bits, self._work, self._stops_at)

    def outcome(self) -> Outcome:
        program, spec, search = self._program, self._spec, self.search
        is_exhaustive = search.stopped_by is None
        if self._stops_at:
            everything = [*spec.properties, NO_DEADLOCK]
            outside = {name: self.outside(name, ()) for name in everything}
            return Outcome(outside, search.found, frozenset(), is_exhaustive)
        judgements = {
            name: self._judge_safety(
                self._first(ir.not_(p.value)) for p in program.invariants if p.source.name == name
            )
            for name in names(spec.invariants)
        }
        deadlock = self._judge_safety([search.deadlock])
        judgements |= {name: self._judge_liveness(name) for name in names(spec.liveness)}
        covered = {p.source.name for p in program.witnesses if self._first(p.value) >= 0}
        covered |= {spec.actions[i].name for i in search.fired}
        judgements[NO_DEADLOCK] = deadlock
        return Outcome(judgements, search.found, frozenset(covered), is_exhaustive)

    def outside(self, prop: str, windows: Collection[str]) -> Judgement:
        """Judge a property on the behaviours that pass through none of these windows."""
        program, avoided = self._program, {*windows, *self._stops_at}
        inside = [each.value for each in program.witnesses if each.source.name in avoided]
        if prop in names(self._spec.liveness):
            return self._judge_liveness(prop, inside)
        bad = [ir.not_(each.value) for each in program.invariants if each.source.name == prop]
        way = self.way_to([conditions.stuck(program)] if prop == NO_DEADLOCK else bad, inside)
        return Judgement(Verdict.VIOLATED, way) if way else self._no_counterexample()

    def has_met(self, condition: ir.Expr) -> bool:
        return self._first(condition) >= 0

    def way_to(self, goals: Sequence[ir.Expr], avoiding: Sequence[ir.Expr]) -> Behaviour | None:
        """A shortest way to where one of the goals holds, on which none of the others does."""
        search = self.search
        if not any(map(self.has_met, goals)):
            return None
        search.has_room_for(cycles.BYTES_PER_STATE * search.found)
        if search.stopped_by not in (None, "--max-states"):
            return None
        # A search that was cut short knows nothing of the states that it did not expand.
        allowed = ~self._any(avoiding) & (np.arange(search.found) < search.expanded)
        starts, ends = np.flatnonzero(allowed[: self.initial]), self._any(goals)
        is_start = np.arange(search.found) < self.initial
        walk = cycles.shortest_walk(self.graph(), starts, is_start, allowed, ends)
        return Behaviour([search.state(number) for number in walk]) if walk else None

    def unbroken(self) -> Mask:
        """The states in which every invariant holds."""
        holds = np.ones(self.search.found, np.bool_)
        for each in self._program.invariants:
            if self._first(ir.not_(each.value)) >= 0:
                holds &= ~self._mask(ir.not_(each.value))
        return holds

    def _first(self, predicate: ir.Expr) -> int:
        return int(self.search.arrays.first_seen[self._bits[predicate]])

    def _mask(self, predicate: ir.Expr) -> Mask:
        word, bit = divmod(self._bits[predicate], 64)
        mask: Mask = self.search.arrays.flags[: self.search.found, word] & np.uint64(1 << bit) != 0
        return mask

    def _any(self, predicates: Iterable[ir.Expr]) -> Mask:
        nowhere = np.zeros(self.search.found, np.bool_)
        return functools.reduce(np.logical_or, map(self._mask, predicates), nowhere)

    def graph(self) -> cycles.Graph:
        search = self.search
        offsets = search.arrays.offsets[: search.expanded + 1]
        if search.expanded < search.found:
            offsets = np.pad(offsets, (0, search.found - search.expanded), "edge")
        edges = slice(offsets[-1])
        return cycles.Graph(offsets, search.arrays.targets[edges], search.arrays.actions[edges])

    def _judge_safety(self, firsts: Iterable[int]) -> Judgement:
        if bad := [first for first in firsts if first >= 0]:
            return Judgement(Verdict.VIOLATED, Behaviour(self.search.path_to(min(bad))))
        return self._no_counterexample()

    def _no_counterexample(self) -> Judgement:
        if self.search.stopped_by:
            return Judgement(Verdict.INCONCLUSIVE, reason=f"reached {self.search.stopped_by}")
        return Judgement(Verdict.HOLDS)

    def _judge_liveness(self, name: str, avoiding: Sequence[ir.Expr] = ()) -> Judgement:
        search = self.search
        if not search.has_room_for(cycles.BYTES_PER_STATE * search.found):
            return self._no_counterexample()
        graph, avoided = self.graph(), self._any(avoiding)
        threads = search.threads_that_fit(cycles.BYTES_PER_STATE * search.found)
        if not self._recurrent:
            every = [self._fairness(trigger.source) for trigger, _ in self._program.liveness]
            kinds = {each.tobytes(): each for each in every}
            found = each_at_once(functools.partial(recurrent, graph), kinds.values(), threads)
            self._recurrent = dict(zip(kinds, found, strict=True))

        def lasso_of(pair: tuple[ir.Predicate, ir.Predicate]) -> Lasso | None:
            trigger, goal = (self._mask(each.value) for each in pair)
            fairness = self._fairness(pair[0].source)
            recurring = self._recurrent[fairness.tobytes()]
            return find_lasso(graph, self.initial, trigger, goal, fairness, recurring, avoided)

        pairs = [pair for pair in self._program.liveness if pair[0].source.name == name]
        behaviours = [
            Behaviour([search.state(number) for number in each.states], each.loop, each.actions)
            for each in each_at_once(lasso_of, pairs, threads)
            if each
        ]
        if behaviours:
            # The shortest way in goes first, since only a loop can be shrunk afterwards.
            shortest = min(behaviours, key=lambda b: (b.loop, len(b.states)))
            return Judgement(Verdict.VIOLATED, shortest)
        return Judgement(Verdict.HOLDS)

    def _fairness(self, liveness: Instance) -> NDArray[np.int8]:
        kinds = [_FAIRNESS[liveness.counts_on(action)] for action in self._spec.actions]
        return np.array(kinds, np.int8)
