"""Runs the jobs of some plans, each on its engine."""

import functools
import time
from dataclasses import dataclass

from model.compiler import compile_spec
from model.engines.explore import Explorer
from model.engines.native.search import Limits
from model.lang.declarations import names
from model.lang.outcome import NO_DEADLOCK, Judgement, Outcome, Verdict
from model.run import pool, ray_cluster, results
from model.run.plan import Engine, Job, Plan
from model.tours.choice import choose_tours
from model.tours.coverage import ScenarioTours
from model.traces.itf import Trace


@dataclass(frozen=True)
class Options:
    limits: Limits
    depth: int
    workers: int | None
    tours: bool
    ray: str | None = None  # the address of a cluster


# A Run less its job, which cannot cross between processes.
_Done = tuple[Outcome, float, list[results.Result], list[Trace], ScenarioTours | None]


def run_plans(plans: list[Plan], options: Options) -> list[results.Checked]:
    tasks: list[pool.Task[_Done]] = []
    workers = options.workers or pool.default_size()
    quietly = options.ray is not None or min(workers, sum(len(plan.jobs) for plan in plans)) > 1
    # The largest specs start first, or the other workers would be left waiting for them.
    largest_first = sorted(plans, key=lambda p: -sum(len(job.spec.actions) for job in p.jobs))
    for plan in largest_first:
        toured: list[int] = []
        for job in plan.jobs:
            tours = options.tours and job.is_scenario
            run = functools.partial(_run_job, job, options, tours, quietly)
            needs = list(toured) if tours else []
            toured += [len(tasks)] * tours
            tasks.append(pool.Task(run, functools.partial(_lost, job), needs))
            if tours and options.ray:
                job.older()  # These may import more files, which then have to travel too.
    if options.ray is None:
        done = iter(pool.run_tasks(tasks, workers))
    else:
        done = iter(ray_cluster.run_tasks(tasks, options.ray, options.workers))
    checked = {}
    for plan in largest_first:
        runs = [results.Run(job, *next(done)) for job in plan.jobs]
        checked[plan.spec] = results.Checked(plan, runs, results.coverage(plan, runs))
    return [checked[plan.spec] for plan in plans]


def _run_job(job: Job, options: Options, tours: bool, quietly: bool, earlier: list[_Done]) -> _Done:
    start, toured = time.perf_counter(), None
    program = compile_spec(job.spec, with_goals=tours, with_lemmas=job.engine is Engine.INDUCT)
    if job.engine is Engine.EXPLORE:
        explorer = Explorer(program, options.limits)
        explorer.search_states(job.title.strip(), quietly)
        outcome = explorer.outcome()
        if tours and outcome.is_exhaustive and program.goals:
            before = [each for *_, each in earlier if each]
            toured = choose_tours(program, explorer, job.scenario or "", job.older(), before)
    else:
        # Exploring does without z3, and so without the time that importing it takes.
        from model.engines.bmc import bmc
        from model.engines.induct import induct
        from model.engines.smt import Undecided

        try:
            is_bmc = job.engine is Engine.BMC
            outcome = bmc(program, options.depth) if is_bmc else induct(program, job.only)
        except Undecided as error:
            outcome = _undecided(job, str(error))
    return _judged(job, outcome, time.perf_counter() - start, toured)


def _lost(job: Job, reason: str) -> _Done:
    return _judged(job, _undecided(job, reason), 0, None)


def _undecided(job: Job, reason: str) -> Outcome:
    is_explored = job.engine is Engine.EXPLORE
    properties = [*job.spec.properties, NO_DEADLOCK] if is_explored else names(job.spec.invariants)
    return Outcome(dict.fromkeys(properties, Judgement(Verdict.INCONCLUSIVE, reason=reason)))


def _judged(job: Job, outcome: Outcome, seconds: float, toured: ScenarioTours | None) -> _Done:
    run = results.judge(job, outcome, seconds)
    return outcome, run.seconds, run.results, run.traces, toured
