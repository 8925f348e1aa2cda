"""Runs the jobs of some plans, each on its engine."""

import copy
import functools
import time
from collections.abc import Collection
from dataclasses import dataclass, replace

from model.compiler import ir
from model.engines import conditions
from model.engines.explore import Explorer
from model.engines.limits import (
    MACHINES_MEMORY,
    Limits,
    Undecided,
    initial_states,
    spare_memory,
    timed,
)
from model.lang import loader
from model.lang.declarations import Spec, names
from model.lang.errors import SpecError
from model.lang.outcome import NO_DEADLOCK, Judgement, Outcome, Verdict
from model.run import pool, ray_cluster, results
from model.run.assumptions import Difference, switched
from model.run.audit import audit
from model.run.plan import Engine, Job, Plan
from model.run.translations import translate
from model.tours.choice import choose_tours
from model.tours.coverage import ScenarioTours
from model.traces.itf import Trace
from model.traces.replay import Disagreement

BRIEF_SEARCH = 2**20  # states


@dataclass(frozen=True)
class Options:
    limits: Limits
    depth: int
    workers: int | None
    tours: bool
    ray: str | None = None  # the address of a cluster


# A Run less its job, which cannot cross between processes.
_Done = tuple[
    Outcome, float, list[results.Result], list[Trace], ScenarioTours | None, results.Fit | None
]


def run_plans(plans: list[Plan], options: Options) -> list[results.Checked]:
    tasks: list[pool.Task[_Done]] = []
    workers = options.workers or pool.default_size()
    jobs = sum(len(plan.jobs) for plan in plans)
    quietly = options.ray is not None or min(workers, jobs) > 1
    share = options.limits.crosscheck // max(1, jobs)
    options = replace(options, limits=replace(options.limits, crosscheck=share))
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
            if options.ray and not loader.sources[job.spec].is_bundled:
                _switched(job)  # So may these.
    if options.ray is None:
        done = iter(pool.run_tasks(tasks, workers))
    else:
        done = iter(ray_cluster.run_tasks(tasks, options.ray, options.workers))
    checked = {}
    for plan in largest_first:
        runs = [results.Run(job, *next(done)) for job in plan.jobs]
        coverage = results.coverage(plan, runs)
        checked[plan.spec] = results.Checked(plan, runs, coverage, audit(plan, runs))
    return [checked[plan.spec] for plan in plans]


def _run_job(job: Job, options: Options, tours: bool, quietly: bool, earlier: list[_Done]) -> _Done:
    start = time.perf_counter()
    try:
        program = translate(job.spec, with_goals=tours, with_lemmas=job.engine is Engine.INDUCT)
        if job.engine is Engine.EXPLORE:
            before = [each for *_, each, _ in earlier if each] if tours else None
            run = _explore_with_assumptions(job, program, options.limits, quietly, before)
        else:
            with timed(options.limits, job.title.strip() or job.engine, quietly):
                run = _solve(job, program, options)
    except (MemoryError, Undecided) as error:
        reason = str(error) if isinstance(error, Undecided) else f"reached {MACHINES_MEMORY}"
        return _lost(job, reason, time.perf_counter() - start)
    seconds = round(time.perf_counter() - start, 3)
    rows = [replace(result, seconds=seconds) for result in run.results]
    return run.outcome, seconds, rows, run.traces, run.toured, run.fit


def _explore_with_assumptions(
    job: Job, program: ir.Program, limits: Limits, quietly: bool, toured: list[ScenarioTours] | None
) -> results.Run:
    """Explore a job, and then what its assumptions or a finding with no window could hide."""
    window = job.finding.window if job.finding else None
    off, on = (each and translate(each, with_lemmas=False) for each in _switched(job))
    lifting = Difference.between(program, off, job.lifted_windows, limits) if off else None
    fitting = Difference.between(on, program, job.windows, limits) if on and window else None
    watched = [where for each in (lifting, fitting) if each for where in each.steps.values()]
    explorer = Explorer(program, limits, watched, job.windows)
    run = _explore(job, explorer, quietly)
    if toured is not None and run.outcome.is_exhaustive and program.goals:
        run.toured = choose_tours(program, explorer, job.scenario or "", job.older(), toured)
    if fitting:
        run.fit = fitting.fit(explorer, job.restored, job.spec)
        run.outcome = replace(run.outcome, is_exhaustive=not explorer.search.stopped_by)
    beside: list[tuple[ir.Program, list[str]]] = [(on, [])] if on and not window else []
    is_clean = results.exit_status(run.results) == 0
    if is_clean and off and lifting and lifting.shows_in(explorer):
        beside.append((off, list(job.lifted_windows)))
    del explorer  # One search at a time has the memory.
    beside += _past_open_windows(job, run.outcome.covered) if is_clean else []
    for other, stops_at in beside if is_clean else ():
        known = [each for each in job.other_findings if each.is_exposed_by(other.spec)]
        varied = replace(job, spec=other.spec, finding=None, expects=(), other_findings=known)
        results.add_unexpected(run, _explore_beside(varied, other, limits, stops_at, quietly))
    return run


def _past_open_windows(job: Job, reached: frozenset[str]) -> list[tuple[ir.Program, list[str]]]:
    """A window that is reached with its assumption on must not cut short the search of others."""
    closed = {name: each for name, each in job.lifted.items() if reached.isdisjoint(each)}
    if closed == job.lifted or not (spec := switched(job.spec, dict.fromkeys(closed, False))):
        return []
    off = translate(spec, with_lemmas=False)
    return [(off, [window for windows in closed.values() for window in windows])]


def _switched(job: Job) -> tuple[Spec | None, Spec | None]:
    return switched(job.spec, dict.fromkeys(job.lifted, False)), switched(job.spec, job.restored)


def _explore_beside(
    job: Job, program: ir.Program, limits: Limits, stops_at: list[str], quietly: bool
) -> results.Run:
    """An overflow here is no mistake in a configuration that the spec declares."""
    try:
        return _explore(job, Explorer(program, limits, (), job.windows, stops_at), quietly)
    except Disagreement:
        raise
    except SpecError as error:
        outcome = _undecided(job, f"the spec fails: {error}")
        return results.judge(job, outcome, 0, lambda prop, _: outcome.judgements[prop])


def _explore(job: Job, explorer: Explorer, quietly: bool) -> results.Run:
    explorer.search_states(job.title.strip(), quietly)
    return results.judge(job, explorer.outcome(), 0, explorer.outside)


def _solve(job: Job, program: ir.Program, options: Options) -> results.Run:
    # Exploring does without z3, and so without the time that importing it takes.
    from model.engines.bmc import bmc
    from model.engines.induct import induct
    from model.engines.smt import within

    def outside(prop: str, windows: Collection[str]) -> Judgement:
        return bmc(program, options.depth, conditions.inside(program, windows)).judgements[prop]

    program = replace(program, initial=initial_states(job.spec, options.limits))
    unchecked = [name for name in names(job.spec.liveness) if name in job.wanted]
    # Where liveness is left open the run shows nothing anyway, and this proof can be long.
    skips_deadlock = job.engine is Engine.INDUCT and bool(unchecked)
    declared = program
    if NO_DEADLOCK in job.wanted and not skips_deadlock:
        program = conditions.with_deadlock_as_invariant(program)
    rest = _undecided(job, f"left to --engine {Engine.EXPLORE}").judgements
    with within(min(options.limits.memory, spare_memory())):
        is_bmc = job.engine is Engine.BMC
        outcome = bmc(program, options.depth) if is_bmc else induct(program, job.only)
        found = _counterexamples(declared, outcome, options.limits)
        outcome = replace(outcome, judgements=rest | outcome.judgements | found)
        return results.judge(job, outcome, 0, outside)


def _counterexamples(program: ir.Program, proof: Outcome, limits: Limits) -> dict[str, Judgement]:
    """Search briefly for the traces to the reachable steps on which a proof has failed."""
    failed = [
        p for p, j in proof.judgements.items() if j.failed_step and j.failed_step.is_reachable
    ]
    if not failed:
        return {}
    safety = replace(program, liveness=[], spec=copy.copy(program.spec))
    safety.spec.liveness = []
    explorer = Explorer(safety, replace(limits, states=min(limits.states, BRIEF_SEARCH)))
    explorer.search.run("", quietly=True)
    if explorer.search.faulted_at is not None:
        return {}  # The proof's own report has the error.
    found = explorer.outcome().judgements
    return {prop: found[prop] for prop in failed if found[prop].counterexample}


def _lost(job: Job, reason: str, seconds: float = 0) -> _Done:
    unknown = Judgement(Verdict.INCONCLUSIVE, reason=reason)
    run = results.judge(job, _undecided(job, reason), seconds, lambda *_: unknown)
    return run.outcome, run.seconds, run.results, [], None, None


def _undecided(job: Job, reason: str) -> Outcome:
    return Outcome(dict.fromkeys(job.wanted, Judgement(Verdict.INCONCLUSIVE, reason=reason)))
