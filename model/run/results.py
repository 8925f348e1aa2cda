"""Judges what the engines found against the catalogue."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from model.lang import reference
from model.lang.declarations import Settings
from model.lang.outcome import NO_DEAD_ACTION, NO_DEADLOCK, Behaviour, Judgement, Outcome, Verdict
from model.run import vacuity
from model.run.plan import Engine, Job, Plan
from model.tours.coverage import Coverage, ScenarioTours, measure
from model.tours.saved import Tours
from model.traces import replay
from model.traces.itf import Trace, derive_id
from model.traces.shrink import shrink

HAS_PROPERTIES = "HasProperties"
# Judges a property on the behaviours that pass through none of some windows.
Outside = Callable[[str, Collection[str]], Judgement]


@dataclass(frozen=True)
class Result:
    """One row of `--json`."""

    spec: str
    release: str | None
    config: Settings
    property: str
    engine: Engine
    verdict: Verdict
    states: int | None
    seconds: float
    trace: str | None = None
    finding: str | None = None
    scenario: str | None = None
    reason: str | None = None
    variant: str | None = None

    def is_new(self) -> bool:
        return self.verdict is Verdict.VIOLATED and not self.finding

    def has_vanished(self) -> bool:
        """Whether a known finding no longer breaks this property."""
        return bool(self.finding) and self.verdict in (Verdict.HOLDS, Verdict.PROVED)


@dataclass(frozen=True)
class Fit:
    """How a finding's assumptions compare with its window."""

    assumptions: list[str]
    excess: str | None  # something that they change outside it
    fair_actions: list[str]  # that they hold back


@dataclass
class Run:
    job: Job
    outcome: Outcome
    seconds: float
    results: list[Result] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    toured: ScenarioTours | None = None
    fit: Fit | None = None

    def result(self, prop: str, verdict: Verdict, **more: Any) -> Result:
        job = self.job
        where = job.spec.name, job.release, job.spec.values, prop, job.engine
        more = {"scenario": job.scenario, "variant": job.variant, **more}
        return Result(*where, verdict, self.outcome.states, self.seconds, **more)


@dataclass(frozen=True)
class Checked:
    plan: Plan
    runs: list[Run]
    coverage: list[Result]
    audit: list[Result]

    @property
    def results(self) -> list[Result]:
        rows = [result for run in self.runs for result in run.results]
        coverage = self.coverage if self.plan.judges_coverage else []
        return [*rows, *self.unchecked, *coverage, *self.audit]

    @property
    def unchecked(self) -> list[Result]:
        """What a run that was not narrowed to leave it out has said nothing about."""
        plan = self.plan
        scenarios = [run.job for run in self.runs if run.job.is_scenario]
        checked = {name for job in scenarios for name in job.wanted}
        reasons = {name: "no scenario checks it" for name in plan.required if name not in checked}
        proved = [run.job.only for run in self.runs]
        asked = [job.spec for job in scenarios if not job.properties]
        for each in vacuity.without_instances(asked, "invariants", "liveness"):
            reasons |= {} if each.name in proved else {each.name: vacuity.describe(each)}
        specs = [plan.spec, *(job.spec for job in scenarios)]
        declares = any(each.properties or each.witnesses or each.terminals for each in specs)
        if not (declares or any(job.properties for job in scenarios)):
            reasons[HAS_PROPERTIES] = (
                f"the spec declares no property; --property {NO_DEADLOCK} asks only about deadlock"
            )
        where = plan.spec.name, plan.release, plan.spec.values
        return [
            Result(*where, name, Engine.EXPLORE, Verdict.INCONCLUSIVE, None, 0, reason=reason)
            for name, reason in reasons.items()
        ]

    @property
    def traces(self) -> list[Trace]:
        return [trace for run in self.runs for trace in run.traces]

    @property
    def tours(self) -> list[Tours]:
        return [
            Tours(
                spec=run.job.spec.name,
                release=run.job.release,
                scenario=run.job.scenario,
                settings={name: run.job.spec.values[name] for name in self.plan.settings},
                tours=run.toured.tours,
            )
            for run in self.runs
            if run.toured and run.toured.tours
        ]

    @property
    def tour_coverage(self) -> Coverage | None:
        toured = [run.toured for run in self.runs if run.toured]
        return measure(self.plan.spec.name, toured) if toured else None


def judge(job: Job, outcome: Outcome, seconds: float, outside: Outside) -> Run:
    """Confirm each counterexample, and match it with a known finding if one applies."""
    run = Run(job, outcome, round(seconds, 3))
    results = {}
    # A finding's headline property goes first: its trace often shows the others too.
    headlines = [*job.expects, *(prop for each in job.other_findings for prop in each.breaks)]
    wanted = [prop for prop in outcome.judgements if prop in job.wanted]
    for prop in dict.fromkeys([*headlines, *wanted]):
        if prop in wanted:
            results[prop] = list(_judge_property(run, prop, outside))
            if job.mutant and any(map(Result.is_new, results[prop])):
                break
    run.results = [result for prop in wanted for result in results.get(prop, [])]
    if job.mutant:
        run.results, run.traces = [_judge_mutant(run, job.mutant.name)], []
    return run


def _judge_property(run: Run, prop: str, outside: Outside) -> Iterator[Result]:
    """One result, and a second if a known violation may not be the only one."""
    job, judgement = run.job, run.outcome.judgements[prop]
    own = job.finding if prop in job.expects else None
    if not judgement.counterexample:
        yield run.result(prop, judgement.verdict, finding=own and own.name, reason=judgement.reason)
        return

    def violated(trace: Trace) -> Result:
        if job.trace_id and trace.finding not in (None, job.finding and job.finding.name):
            return run.result(prop, Verdict.VIOLATED, finding=trace.finding)  # It has its own run.
        kept = _keep(run, trace)
        return run.result(prop, Verdict.VIOLATED, trace=kept.id, finding=kept.finding)

    trace, excusing = _trace(job, prop, judgement.counterexample), job.excusing(prop)
    windows = [each.window for each in excusing if each.window]
    if job.variant or not trace.finding or len(windows) < len(excusing):
        yield violated(trace)
        return
    if own and trace.finding != own.name:
        # Another finding's violation is shorter, or has this one's inside its window.
        apart = outside(prop, [each for each in windows if each != own.window])
        if apart.counterexample:
            trace = _trace(job, prop, apart.counterexample)
        elif job.trace_id:
            yield run.result(prop, apart.verdict, finding=own.name, reason=apart.reason)
    yield violated(trace)
    if trace.finding and (rest := outside(prop, windows)).verdict is not Verdict.HOLDS:
        if rest.counterexample:
            yield violated(_trace(job, prop, rest.counterexample))
        else:
            yield run.result(prop, rest.verdict, reason=f"outside the window, {rest.reason}")


def _judge_mutant(run: Run, name: str) -> Result:
    if broken := [result.property for result in run.results if result.is_new()]:
        return run.result(name, Verdict.HOLDS, reason=f"it breaks {broken[0]}")
    for result in run.results:
        if result.verdict is Verdict.INCONCLUSIVE:
            return run.result(name, result.verdict, reason=result.reason)
    return run.result(name, Verdict.VIOLATED, reason="no property fails with the assumptions on")


def add_unexpected(run: Run, beside: Run) -> None:
    """Take over what is new or not shown in a search with other assumptions."""
    changed = [k for k, v in beside.job.spec.values.items() if run.job.spec.values.get(k) != v]
    for result in beside.results:
        if result.is_new():
            run.results.append(result)
        elif result.verdict is Verdict.INCONCLUSIVE:
            reason = f"with {', '.join(changed)} changed, {result.reason}"
            run.results.append(replace(result, reason=reason))
    run.traces += [trace for trace in beside.traces if not trace.finding]


def _shortened(job: Job, prop: str, behaviour: Behaviour) -> Behaviour:
    """Shrink a loop, unless that would take it through a window that it avoids."""
    windows = [each.window for each in (job.finding, *job.other_findings) if each]
    windows += job.lifted_windows
    witnesses = [each for each in job.spec.witnesses if each.name in windows]

    def reached(each: Behaviour) -> set[str]:
        values = (reference.evaluate_all(job.spec, witnesses, state) for state in each.states)
        return {witness.name for row in values for witness, holds in row.items() if holds}

    shrunk = shrink(job.spec, prop, behaviour, windows)
    is_inside = set(shrunk.states) <= set(behaviour.states)
    return shrunk if is_inside or reached(shrunk) <= reached(behaviour) else behaviour


def _trace(job: Job, prop: str, behaviour: Behaviour) -> Trace:
    behaviour = _shortened(job, prop, behaviour)
    steps = replay.confirm(job.spec, prop, behaviour)
    reached = {None, *(name for step in steps for name in step.reaches)}
    # A variant may break things outside the window: that is what it is checked for.
    known = [each for each in job.excusing(prop) if job.variant or each.window in reached]
    return Trace(
        id=derive_id(job.spec.name, prop, steps, job.scenario),
        spec=job.spec.name,
        release=job.release,
        scenario=job.scenario,
        config=job.spec.values,
        property=prop,
        finding=known[0].name if known else None,
        variant=job.variant,
        steps=steps,
        loop=behaviour.loop,
    )


def _keep(run: Run, trace: Trace) -> Trace:
    """Add the trace to the run, unless an earlier one of its finding breaks that property too."""
    siblings = [each for each in run.traces if trace.finding and each.finding == trace.finding]
    for sibling in siblings:
        if trace.property in sibling.broken():
            return sibling
    if run.job.trace_id and run.job.finding and trace.finding == run.job.finding.name:
        name = f"{run.job.trace_id}.{trace.property}" if siblings else run.job.trace_id
        trace = trace.model_copy(update={"id": name})
    run.traces.append(trace)
    return trace


def coverage(plan: Plan, runs: list[Run]) -> list[Result]:
    """Whether each witness is reached and each action fires, in some explored configuration."""
    explored = [run for run in runs if run.job.engine is Engine.EXPLORE and not run.job.mutant]
    if not explored:
        return []
    is_exhaustive = all(run.outcome.is_exhaustive for run in explored)

    def result(prop: str, run: Run, problem: str | None) -> Result:
        verdict = Verdict.VIOLATED if is_exhaustive else Verdict.INCONCLUSIVE
        return run.result(prop, verdict if problem else Verdict.HOLDS, reason=problem, variant=None)

    results = []
    specs = [run.job.spec for run in explored]
    for witness in vacuity.declared_names(specs, "witnesses"):
        # An assumption may hide its own finding's window, and nothing else.
        reaching = [
            run
            for run in explored
            if witness in run.outcome.covered
            and (not run.job.finding or run.job.finding.window == witness)
        ]
        problem = None if reaching else "never reached"
        results.append(result(witness, (reaching or explored)[0], problem))
    fired = {name for run in explored for name in run.outcome.covered}
    actions = vacuity.declared_names(specs, "actions")
    dead = ", ".join(name for name in actions if name not in fired)
    results.append(result(NO_DEAD_ACTION, explored[0], f"never fired: {dead}" if dead else None))
    return results


def exit_status(results: list[Result]) -> int:
    if any(result.is_new() or result.has_vanished() for result in results):
        return 1
    is_unsure = not results or any(result.verdict is Verdict.INCONCLUSIVE for result in results)
    return 3 if is_unsure else 0
