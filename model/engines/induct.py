"""Proves invariants by induction, with the spec's lemmas.

The candidates are the invariants and the lemmas. Whichever fails at the start, or after one step
from a state where all that are left hold, is dropped (Houdini). What remains holds for ever.
"""

import z3

from model import ir, reference
from model.declarations import names
from model.engines import smt
from model.outcome import Behaviour, Judgement, Outcome, Verdict


def induct(program: ir.Program, only: str | None = None) -> Outcome:
    spec, encoding, solver = program.spec, smt.Encoding(program), smt.solver()
    invariants = [each for each in spec.invariants if only in (None, each.name)]
    predicates = program.invariants + program.lemmas
    claims = {
        name: encoding.holds(p for p in predicates if p.source.name == name)
        for name in names(invariants + spec.lemmas)
    }
    failed: dict[str, Judgement] = {}
    for state in reference.initial_states(spec):
        for each in invariants + spec.lemmas:
            if not reference.evaluate(spec, each, state):
                failed.setdefault(each.name, Judgement(Verdict.VIOLATED, Behaviour([state])))

    assumed = {name: z3.FreshBool() for name in claims}
    after = {name: encoding.at(claim, encoding.then) for name, claim in claims.items()}
    solver.add(encoding.is_well_typed(), *(z3.Implies(assumed[n], claims[n]) for n in claims))

    def is_possible(condition: smt.Term) -> bool:
        goal = z3.FreshBool()
        solver.add(z3.Implies(goal, condition))
        return smt.is_satisfiable(solver, goal, *(assumed[n] for n in claims if n not in failed))

    def left() -> list[str]:
        return [name for name in claims if name not in failed]

    while is_possible(z3.And(encoding.step, z3.Or([z3.Not(after[name]) for name in left()]))):
        model = solver.model()
        for name in left():
            if z3.is_false(model.eval(after[name], model_completion=True)):
                failed[name] = Judgement(Verdict.INCONCLUSIVE, reason="not inductive: add lemmas")

    dropped = ", ".join(name for name in names(spec.lemmas) if name in failed)
    for name, judgement in failed.items():
        if dropped and judgement.verdict is Verdict.INCONCLUSIVE:
            failed[name] = Judgement(Verdict.INCONCLUSIVE, reason=f"not inductive, nor {dropped}")

    proved = Judgement(Verdict.PROVED)
    if is_possible(encoding.fault):
        # A step that overflows has no successor, so the induction above says nothing of it.
        reason = "the lemmas do not rule out an overflow or another error in the spec"
        proved = Judgement(Verdict.INCONCLUSIVE, reason=reason)
    return Outcome({name: failed.get(name, proved) for name in names(invariants)})
