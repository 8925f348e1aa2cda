"""What z3 must show of a set of claims before any of them counts as proved."""

from collections.abc import Collection, Iterable, Sequence

import z3

from model.compiler import ir
from model.engines import smt
from model.lang.records import Codes

# z3 refutes many small disjunctions sooner than one large one.
CLAIMS_PER_QUERY = 64
MAX_NAMED = 16


def transitions(program: ir.Program) -> list[ir.Transition]:
    """The spec's transitions, after one for evaluating the invariants, which can fail too."""
    checks = tuple(ir.Check(each.fault, is_fault=True) for each in program.invariants)
    return [ir.Transition(-1, checks, {}), *program.transitions]


class Encoding(smt.Encoding):
    """An encoding with a variable for each "this slot has that code".

    z3 gives a term new variables each time that it is added, and lemmas come one at a time.
    """

    def __init__(self, program: ir.Program) -> None:
        super().__init__(program)
        definitions = [self.is_well_typed]
        for slot, scalar in enumerate(program.slots):
            for code in range(scalar.max_code + 1) if 0 < scalar.max_code < MAX_NAMED else ():
                atom = ir.eq(ir.var(slot, scalar.max_code), ir.const(code))
                for then in (False, True):
                    name = z3.Bool(f"{'then' if then else 'now'}.{slot}={code}")
                    definitions.append(smt.apply("eq", name, self.term(atom, then)))
                    self._known[then][atom] = name
        self.background = smt.apply("and", *definitions)  # Every solver needs it.


class Step:
    """One transition, from any state where what has been assumed holds."""

    def __init__(self, encoding: Encoding, transition: ir.Transition) -> None:
        self.transition, self._encoding, self._solver = transition, encoding, smt.solver()
        self.enabled, self.fault = smt.guards(transition)
        self._assumed: set[ir.Expr] = set()
        self._goals: dict[tuple[ir.Expr, ...], smt.Term] = {}
        self._solver.add(encoding.background, encoding.effect(transition))
        self._is_enabled = self._named(encoding.term(self.enabled))
        self._faults = self._named(encoding.term(self.fault))

    def assume(self, claims: Iterable[ir.Expr]) -> None:
        if new := [claim for claim in claims if claim not in self._assumed]:
            self._assumed.update(new)
            self._solver.add(smt.apply("and", *map(self._encoding.term, new)))

    def may_change(self, claim: ir.Expr) -> bool:
        return not self.transition.updates.keys().isdisjoint(self._encoding.slots_of(claim))

    def breaking(self, claims: Sequence[ir.Expr]) -> Codes | None:
        """A state from which the step leads to one where some of these claims are false."""
        if (key := tuple(claims)) not in self._goals:
            kept = smt.apply("and", *(self._encoding.term(claim, then=True) for claim in claims))
            self._goals[key] = self._named(smt.apply("not", kept))
        state = self._state(self._is_enabled, self._goals[key])
        if state is None:
            self._solver.add(smt.apply("not", self._goals.pop(key)))  # So z3 can drop it.
        return state

    def faulting(self) -> Codes | None:
        """A state in which the step overflows, or meets another error in the spec."""
        return None if self.fault is ir.FALSE else self._state(self._faults)

    def _named(self, condition: smt.Term) -> smt.Term:
        name = z3.FreshBool()
        self._solver.add(smt.apply("or", smt.apply("not", name), condition))
        return name

    def _state(self, *goals: smt.Term) -> Codes | None:
        if not smt.is_satisfiable(self._solver, *goals):
            return None
        return smt.read_state(self._solver.model(), self._encoding.now)


def is_inductive(encoding: Encoding, claims: Collection[ir.Expr]) -> bool:
    """The claims hold at the start, each step keeps them, and where they hold nothing faults.

    A step that faults has no successor, so without the last part induction would overlook it.
    """
    solver, held = smt.solver(), z3.And([encoding.term(claim) for claim in claims])
    solver.add(encoding.background, encoding.initial, z3.Not(held))
    if smt.is_satisfiable(solver):
        return False
    for transition in transitions(encoding.program):
        step = Step(encoding, transition)
        step.assume(claims)
        changing = list(filter(step.may_change, claims))
        for start in range(0, len(changing), CLAIMS_PER_QUERY):
            if step.breaking(changing[start : start + CLAIMS_PER_QUERY]) is not None:
                return False
        if step.faulting() is not None:
            return False
    return True
