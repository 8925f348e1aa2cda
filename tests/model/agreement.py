"""Holds the circuit, the native code and z3 to what CPython does with one spec."""

import ctypes

import numpy as np
import pytest
import z3

from model.compiler import compile_spec, ir
from model.engines import smt
from model.engines.bmc import bmc
from model.engines.explore import explore
from model.engines.induct import induct
from model.engines.limits import Limits
from model.engines.native import circuit, kernel
from model.engines.native.calls import call
from model.engines.native.codegen import FAULT, NativeCode
from model.engines.native.packing import Packing
from model.engines.native.search import Search
from model.lang import reference
from model.lang.declarations import names
from model.lang.errors import SpecError
from model.lang.outcome import NO_DEADLOCK, Verdict
from model.traces import replay
from tests.model import naive

MAX_STATES = 120
BMC_DEPTH = 3


class TooLarge(Exception):
    pass


def or_fault(compute):
    try:
        return compute()
    except SpecError:
        return FAULT


class Comparison:
    def __init__(self, spec):
        self.spec, self.program = spec, compile_spec(spec)
        self.initial = reference.initial_states(spec)
        self._successors = {}

    def successors(self, state):
        if state not in self._successors:
            self._successors[state] = or_fault(lambda: naive.successors(self.spec, state))
        return self._successors[state]

    def truths(self, state):
        spec = self.spec

        def evaluate():
            simple = spec.invariants + spec.witnesses + spec.terminals
            pairs = [reference.evaluate(spec, each, state) for each in spec.liveness]
            return [reference.evaluate(spec, each, state) for each in simple] + [*sum(pairs, ())]

        return or_fault(evaluate)

    def reachable(self):
        """The distance of each state. One that is at fault leads nowhere."""
        expanded = []

        def onward(state):
            expanded.append(state)
            if len(expanded) > MAX_STATES:
                raise TooLarge
            found = self.successors(state)
            return [] if found == FAULT else sorted(target for _, target in found)

        return naive.reach(self.initial, onward)

    def _predicates(self):
        program = self.program
        predicates = program.invariants + program.witnesses + program.terminals
        predicates += sum(program.liveness, ())
        return predicates, ir.any_of(each.fault for each in predicates)

    def check_native_steps(self, states):
        predicates, fault = self._predicates()
        code = NativeCode(self.program, [each.value for each in predicates], fault)
        self.check_circuit(states)
        self._check_code(code, predicates, states)
        code.optimize()
        self._check_code(code, predicates, states)

    def check_circuit(self, states):
        """Apart from the predicates, so that a fault in one half does not hide the other."""
        program, (predicates, fault) = self.program, self._predicates()
        packing, values = Packing(program.slots), [each.value for each in predicates]
        moves = circuit.build(packing, program.transitions, [], ir.FALSE)
        truths = circuit.build(packing, [], values, fault)
        for state in states:
            batch = self._scouted(moves, packing, state)
            edges = range(batch.ends[0])
            found = {
                (batch.actions[e], packing.unpack(batch.rows[batch.targets[e]])) for e in edges
            }
            if (expected := self.successors(state)) == FAULT:
                assert batch.counters[kernel.FAULT] == 0, state
            else:
                assert batch.counters[kernel.FAULT] < 0, state
                assert found == {each for each in expected if each[1] != state}, state
                fired = sum(int(word) << 64 * i for i, word in enumerate(batch.fired))
                actions = {each for i, each in enumerate(moves.actions) if fired >> i & 1}
                assert actions == {action for action, _ in expected}, state
            batch = self._scouted(truths, packing, state)
            bits = [bool(int(batch.flags[0, 0]) >> bit & 1) for bit in range(len(predicates))]
            assert (FAULT if batch.counters[kernel.FAULT] == 0 else bits) == self.truths(state), (
                state
            )

    def _scouted(self, gates, packing, state):
        search = Search(gates, packing, [state], Limits(), False)
        batch = search._new_batch()
        batch.ends[0] = 0
        call("search.look_up", gates, search.arrays.states, search.arrays.table, batch, 0, 1)
        return batch

    def _check_code(self, code, predicates, states):
        rows = np.zeros((code.max_successors, code.packing.words), np.uint64)
        labels, flags = np.zeros(len(rows), np.uint16), np.zeros(code.flag_words, np.uint64)
        for state in states:
            packed = np.array(code.packing.pack(state), np.uint64)
            count = _call(code.expand, packed, rows, labels)
            found = {(int(labels[i]), code.packing.unpack(rows[i])) for i in range(count)}
            assert (FAULT if count == FAULT else found) == self.successors(state), state
            status = _call(code.observe, packed, flags)
            bits = [bool(int(flags[0]) >> bit & 1) for bit in range(len(predicates))]
            assert (FAULT if status == FAULT else bits) == self.truths(state), state

    def check_z3_steps(self, states):
        encoding = smt.Encoding(self.program)
        for state in states:
            values = [z3.BitVecVal(c, v.size()) for v, c in zip(encoding.now, state, strict=True)]

            def here(term, values=values):
                return z3.simplify(encoding.at(term, values))

            holds, expected = self._invariants(state), self.successors(state)
            assert bool(here(encoding.fault)) == (FAULT in (holds, expected)), state
            assert bool(here(encoding.holds(self.program.invariants))) == (holds is True), state
            if expected == FAULT:
                continue
            solver, found = smt.solver(), set()
            solver.add(here(encoding.step))
            while len(found) <= len(expected) and smt.is_satisfiable(solver):
                found.add(target := smt.read_state(solver.model(), encoding.then))
                solver.add(z3.Or([v != c for v, c in zip(encoding.then, target, strict=True)]))
            assert found == {target for _, target in expected}, state

    def _invariants(self, state):
        spec = self.spec
        return or_fault(lambda: all([reference.evaluate(spec, p, state) for p in spec.invariants]))  # noqa: C419

    def _where(self, predicate, states):
        return {state for state in states if reference.evaluate(self.spec, predicate, state)}

    def _violations(self, distance):
        """For each invariant, the fewest steps that break it, or None."""
        bad = {name: set() for name in names(self.spec.invariants)}
        for each in self.spec.invariants:
            bad[each.name] |= set(distance) - self._where(each, distance)
        return {name: min(map(distance.get, states), default=None) for name, states in bad.items()}

    def _steps(self, prop, judgement):
        if judgement.verdict is not Verdict.VIOLATED:
            return None
        return len(replay.confirm(self.spec, prop, judgement.counterexample)) - 1

    def check_explore(self, distance):
        """Returns the verdicts, which are none if the spec is at fault."""
        spec = self.spec
        if any(FAULT in (self.successors(state), self.truths(state)) for state in distance):
            with pytest.raises(SpecError) as error:
                explore(self.program, Limits())
            assert not isinstance(error.value, replay.Disagreement)
            return {}
        outcome = explore(self.program, Limits())
        assert (outcome.states, outcome.is_exhaustive) == (len(distance), True)
        graph = {state: self.successors(state) for state in distance}
        ends = {state for each in spec.terminals for state in self._where(each, graph)}
        stuck = [distance[state] for state in graph if not graph[state] and state not in ends]
        shortest = self._violations(distance) | {NO_DEADLOCK: min(stuck, default=None)}
        steps = {prop: self._steps(prop, each) for prop, each in outcome.judgements.items()}
        assert {prop: steps[prop] for prop in shortest} == shortest
        for each in spec.liveness:
            pairs = {state: reference.evaluate(spec, each, state) for state in graph}
            trigger, goal = ({s for s in graph if pairs[s][part]} for part in (0, 1))
            fairness = {
                i: a.fairness for i, a in enumerate(spec.actions) if a.name not in each.unfair
            }
            starves = naive.can_starve(graph, self.initial, trigger, goal, fairness)
            assert (steps[each.name] is not None) == starves
        fired = {spec.actions[action].name for edges in graph.values() for action, _ in edges}
        assert outcome.covered == fired | {w.name for w in spec.witnesses if self._where(w, graph)}
        return {prop: each.verdict for prop, each in outcome.judgements.items()}

    def check_z3_verdicts(self, distance):
        """Returns the verdicts of induction."""
        faults = [
            steps
            for state, steps in distance.items()
            if FAULT in (self.successors(state), self._invariants(state))
        ]
        first_fault = min(faults, default=MAX_STATES)
        shortest = self._violations({s: d for s, d in distance.items() if d < first_fault})
        shallow = {n: d if d is not None and d <= BMC_DEPTH else None for n, d in shortest.items()}
        if first_fault <= BMC_DEPTH and None in shallow.values():
            with pytest.raises(SpecError) as error:
                bmc(self.program, BMC_DEPTH)
            assert not isinstance(error.value, replay.Disagreement)
        else:
            judgements = bmc(self.program, BMC_DEPTH).judgements
            assert {name: self._steps(name, judgements[name]) for name in shallow} == shallow
            for name, judgement in judgements.items():
                if judgement.verdict is Verdict.HOLDS:
                    assert shortest[name] is None and not faults
        if first_fault == 0:
            return {}
        verdicts = {name: each.verdict for name, each in induct(self.program).judgements.items()}
        for name, verdict in verdicts.items():
            assert (verdict is Verdict.VIOLATED) == (shortest[name] == 0)
            assert verdict is not Verdict.PROVED or (shortest[name] is None and not faults)
        return verdicts


def _call(address, *arrays):
    function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))(address)
    return function(*(array.ctypes.data for array in arrays))
