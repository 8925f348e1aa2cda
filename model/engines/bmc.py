"""Bounded model checking: asks z3 for a violation of each invariant, one depth after another."""

import z3

from model.compiler import ir
from model.engines import smt
from model.engines.crosscheck.encoded import Terms
from model.engines.limits import Undecided
from model.lang.declarations import names
from model.lang.outcome import Behaviour, Judgement, Outcome, Verdict
from model.traces import replay


def bmc(program: ir.Program, depth: int, avoided: ir.Expr = ir.FALSE) -> Outcome:
    """Only the behaviours in which `avoided` never holds are searched."""
    if avoided is ir.FALSE:  # Else this follows a run without it.
        Terms(program).compare_walks(depth)
    encoding, solver = smt.Encoding(program), smt.solver()
    states = [encoding.state("0")]
    solver.add(encoding.at(encoding.initial, states[0]))

    def reaches(condition: smt.Term) -> Behaviour | None:
        goal = z3.FreshBool()
        solver.add(z3.Implies(goal, encoding.at(condition, states[-1])))
        if not smt.is_satisfiable(solver, goal):
            return None
        return Behaviour([smt.read_state(solver.model(), state) for state in states])

    unrefuted = Judgement(Verdict.INCONCLUSIVE, reason=f"no violation within --depth {depth}")
    violated: dict[str, Judgement] = {}
    invariants = names(program.spec.invariants)
    try:
        for steps in range(depth + 1):
            if steps:
                states.append(encoding.state(str(steps)))
                solver.add(encoding.at(encoding.step, states[-2], states[-1]))
            solver.add(encoding.at(encoding.term(ir.not_(avoided)), states[-1]))
            if not reaches(z3.BoolVal(True)):
                unrefuted = Judgement(Verdict.HOLDS)  # Every behaviour has ended.
                break
            if behaviour := reaches(encoding.fault):
                replay.raise_fault(program.spec, behaviour)
            for name in invariants:
                holds = encoding.holds(p for p in program.invariants if p.source.name == name)
                if name not in violated and (behaviour := reaches(z3.Not(holds))):
                    violated[name] = Judgement(Verdict.VIOLATED, behaviour)
            if len(violated) == len(invariants):
                break
    except Undecided as error:  # What has been found so far still counts.
        unrefuted = Judgement(Verdict.INCONCLUSIVE, reason=str(error))
    return Outcome({name: violated.get(name, unrefuted) for name in invariants})
