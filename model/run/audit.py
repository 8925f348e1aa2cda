"""Judges a spec's assumptions: each fits its finding's window, and hides no broken mechanism."""

import itertools
from collections.abc import Iterator

from model.lang.outcome import Verdict
from model.run.plan import Engine, Plan
from model.run.results import Result, Run


def audit(plan: Plan, runs: list[Run]) -> list[Result]:
    """A result for each assumption that some run has on."""
    if not (plan.judges_coverage and plan.catalogue.is_audited):
        return []
    is_exhaustive = all(r.outcome.is_exhaustive for r in runs if r.job.engine is Engine.EXPLORE)
    in_use = {name: run for run in reversed(runs) for name in run.job.assumed}
    in_use |= {name: run for run in runs if run.fit for name in run.fit.assumptions}
    results = []
    for name in dict.fromkeys([*in_use, *plan.catalogue.assumptions]):
        problem = "; ".join(_problems(name, plan, runs, is_exhaustive, name in in_use))
        verdict = Verdict.HOLDS if is_exhaustive else Verdict.INCONCLUSIVE
        reason = problem or (None if is_exhaustive else "a search was cut short")
        run = in_use.get(name, runs[0])
        results.append(run.result(name, Verdict.VIOLATED if problem else verdict, reason=reason))
    return results


def _problems(
    name: str, plan: Plan, runs: list[Run], is_exhaustive: bool, is_in_use: bool
) -> Iterator[str]:
    fits = [(r.job.title, r.fit) for r in runs if r.fit and name in r.fit.assumptions]
    loose = [
        f"outside the window of {title} it changes {fit.excess}"
        for title, fit in fits
        if fit.excess
    ]
    if not fits and is_in_use:
        loose = ["it belongs to no finding that has a window"]
    if name not in plan.catalogue.assumptions:
        yield from (f"{each}: narrow it, or say why under [assumptions]" for each in loose[:1])
    elif not loose and is_exhaustive:
        yield "it needs no entry under [assumptions]"
    reached = (
        (window, run.job.title)
        for run in runs
        for window in run.job.lifted.get(name, ())
        if window in run.outcome.covered
    )
    for window, title in itertools.islice(reached, 1):
        yield f"{title} reaches the window {window} with it on: narrow the window"
    fair = dict.fromkeys(action for _, fit in fits for action in fit.fair_actions)
    if fair and not any(name in each.covers for each in plan.catalogue.mutants):
        yield f"it holds back {', '.join(fair)}, which must happen, and no mutant covers it"
