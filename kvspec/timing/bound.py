"""Derives the longest safe step: short runs give a candidate, and an invariant proves it."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import z3

from kvspec.timing import lease
from kvspec.timing.deployment import Deployment
from kvspec.timing.lease import Moment, State, Term

MAX_MOMENTS = 20
_EFFORT = 20_000_000  # for one query, in z3's own units, which do not depend on the machine's load


class Inconclusive(Exception):
    pass


@dataclass(frozen=True)
class Bound:
    seconds: Fraction | None  # None if every step is safe
    is_safe_itself: bool = False

    def admits(self, step: Term) -> Term:
        if self.seconds is None:
            return z3.BoolVal(True)
        limit = z3.RealVal(self.seconds)
        return step <= limit if self.is_safe_itself else step < limit


@dataclass(frozen=True)
class Unrolled:
    states: list[State]
    moments: list[Moment]
    rules: list[Term]


def unroll(d: Deployment, length: int, longest_step: Term) -> Unrolled:
    run = Unrolled([lease.initial(d)], [], [])
    for _ in range(length):
        s, m, following = run.states[-1], Moment.fresh(), State.fresh()
        run.rules.extend([lease.allows(d, s, m, longest_step), lease.is_throttled(d, s, m)])
        run.rules.extend(a == b for a, b in zip(following, lease.after(d, s, m), strict=True))
        run.states.append(following)
        run.moments.append(m)
    return run


def is_satisfiable(solver: Any, *facts: Term) -> bool:
    solver.set("rlimit", _EFFORT)
    solver.add(*facts)
    if (verdict := solver.check()) == z3.unknown:
        raise Inconclusive(f"z3 gave up: {solver.reason_unknown()}")
    return bool(verdict == z3.sat)


def derive(d: Deployment) -> Bound:
    tried = set()
    for length in range(3, MAX_MOMENTS + 1):
        if (bound := _shortest_unsafe_step(d, length)) not in tried and proves(d, bound):
            return bound
        tried.add(bound)
    raise Inconclusive(f"no run of up to {MAX_MOMENTS} moments meets a bound that can be proved")


def _shortest_unsafe_step(d: Deployment, length: int) -> Bound:
    step, optimizer = z3.FreshReal(), z3.Optimize()
    run = unroll(d, length, step)
    objective = optimizer.minimize(step)
    if not is_satisfiable(optimizer, step >= 0, *run.rules, lease.is_unsafe(d, run.states[-1])):
        return Bound(None)
    _, infimum, epsilon = (Fraction(each.as_string()) for each in objective.lower_values())
    return Bound(infimum, is_safe_itself=epsilon > 0)


def proves(d: Deployment, bound: Bound) -> bool:
    """Whether no run of any length is unsafe. z3 finds an invariant, which is then checked."""
    s, m, step = State.fresh(), Moment.fresh(), z3.FreshReal()
    holds = z3.Function("invariant", step.sort(), *(each.sort() for each in s), z3.BoolSort())
    clauses = [
        z3.Implies(z3.And(step >= 0, bound.admits(step)), holds(step, *lease.initial(d))),
        z3.Implies(
            z3.And(holds(step, *s), lease.allows(d, s, m, step)), holds(step, *lease.after(d, s, m))
        ),
        z3.Implies(z3.And(holds(step, *s), lease.is_unsafe(d, s)), False),
    ]
    horn = z3.SolverFor("HORN")
    if not is_satisfiable(horn, *(z3.ForAll([step, *s, *m], clause) for clause in clauses)):
        return False
    if is_satisfiable(z3.Solver(), z3.Not(horn.model().eval(z3.And(clauses)))):
        raise Inconclusive("z3's invariant does not pass its check")
    return True
