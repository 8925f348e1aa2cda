"""Concrete runs on either side of a bound, for people and for the generator."""

import math
from collections.abc import Callable

import z3

from gen.render import timing as saved
from gen.render.timing import GRID
from kvspec.timing import lease
from kvspec.timing.bound import MAX_MOMENTS, Bound, Inconclusive, Unrolled, is_satisfiable, unroll
from kvspec.timing.deployment import Deployment
from kvspec.timing.lease import Term

_ASIDE = 4  # grid points between the bound and a run's longest step


def beyond(d: Deployment, bound: Bound) -> saved.Run | None:
    """It ends as P frees the blocks that D still trusts."""
    if bound.seconds is None:
        return None

    def goals(run: Unrolled) -> list[Term]:
        return [z3.And(z3.Not(run.states[-2].is_freed), lease.is_unsafe(d, run.states[-1]))]

    return _shortest(d, math.ceil(bound.seconds * GRID) + _ASIDE, goals)


def within(d: Deployment, bound: Bound) -> saved.Run | None:
    """The closest call: a heartbeat waits out a whole step, which ends as late as it can."""
    if bound.seconds is None or (step := math.floor(bound.seconds * GRID) - _ASIDE) <= 0:
        return None

    def goals(run: Unrolled) -> list[Term]:
        before, last = run.states[-2], run.moments[-1]
        waits = z3.And(
            z3.And(last.turns, z3.Not(last.was_idle), before.unread),
            (last.at - before.step_began) * GRID == step,
            lease.trusts_a_read(d, run.states[-1]),
        )
        # A step that polls as it ends may even outlast the lease.
        spares = [0, 2 * _ASIDE] if bound.is_safe_itself else [2 * _ASIDE]
        return [z3.And(waits, (before.expiry - last.at) * GRID <= spare) for spare in spares]

    return _shortest(d, step, goals)


def _shortest(d: Deployment, step: int, goals: Callable[[Unrolled], list[Term]]) -> saved.Run:
    """The shortest run that meets a goal. Among equally short ones, the earlier goal wins."""
    for length in range(2, MAX_MOMENTS + 1):
        run = unroll(d, length, z3.Q(step, GRID))
        on_grid = [z3.IsInt(each.at * GRID) for each in run.moments]
        for goal in goals(run):
            if is_satisfiable(solver := z3.Solver(), *run.rules, *on_grid, goal):
                return _concrete(solver.model(), run)
    raise Inconclusive(f"no run near the bound has all its times in {GRID}ths of a second")


def _concrete(model: Term, run: Unrolled) -> saved.Run:
    moments, began, longest = [], 0, 0
    for each in run.moments:
        at, *flags = (model.eval(term, model_completion=True) for term in each)
        events = dict(zip(each._fields[1:], map(z3.is_true, flags), strict=True))
        moments.append(moment := saved.Moment(at=int(at.as_fraction() * GRID), **events))
        if moment.turns:
            longest, began = max(longest, 0 if moment.was_idle else moment.at - began), moment.at
    return saved.Run(longest_step=longest, moments=moments)
