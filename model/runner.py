"""Runs the jobs of a plan, each on its engine."""

import time

from model import results
from model.compiler import compile_spec
from model.declarations import names
from model.engines.bmc import bmc
from model.engines.explore import explore
from model.engines.induct import induct
from model.engines.smt import Undecided
from model.native.search import Limits
from model.outcome import Judgement, Outcome, Verdict
from model.plan import Engine, Job, Plan


def run_plan(plan: Plan, limits: Limits, depth: int) -> results.Checked:
    runs = []
    for job in plan.jobs:
        start = time.perf_counter()
        outcome = _run_job(job, limits, depth)
        runs.append(results.judge(job, outcome, time.perf_counter() - start))
    return results.Checked(plan, runs, results.coverage(plan, runs))


def _run_job(job: Job, limits: Limits, depth: int) -> Outcome:
    program = compile_spec(job.spec)
    if job.engine is Engine.EXPLORE:
        return explore(program, limits, job.title.strip())
    try:
        return bmc(program, depth) if job.engine is Engine.BMC else induct(program, job.only)
    except Undecided as error:
        undecided = Judgement(Verdict.INCONCLUSIVE, reason=str(error))
        return Outcome(dict.fromkeys(names(job.spec.invariants), undecided))
