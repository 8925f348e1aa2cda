"""Judges what the engines found against the catalogue."""

from dataclasses import dataclass, field

from model.lang.declarations import Settings, names
from model.lang.outcome import NO_DEAD_ACTION, Behaviour, Outcome, Verdict
from model.run.plan import Engine, Job, Plan
from model.tours.coverage import Coverage, ScenarioTours, measure
from model.tours.saved import Tours
from model.traces import replay
from model.traces.itf import Trace, derive_id
from model.traces.shrink import shrink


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


@dataclass
class Run:
    job: Job
    outcome: Outcome
    seconds: float
    results: list[Result] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    toured: ScenarioTours | None = None


@dataclass(frozen=True)
class Checked:
    plan: Plan
    runs: list[Run]
    coverage: list[Result]

    @property
    def results(self) -> list[Result]:
        rows = [result for run in self.runs for result in run.results]
        return rows + (self.coverage if self.plan.judges_coverage else [])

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


def judge(job: Job, outcome: Outcome, seconds: float) -> Run:
    """Confirm each counterexample, and match it with a known finding if one applies."""
    run = Run(job, outcome, round(seconds, 3))
    results = {}
    # A finding's headline property goes first: its trace often shows the others too.
    headlines = [*job.expects, *(prop for each in job.other_findings for prop in each.breaks)]
    for prop in dict.fromkeys([*headlines, *outcome.judgements]):
        if prop not in outcome.judgements or job.only not in (None, prop):
            continue
        judgement, trace = outcome.judgements[prop], None
        finding = job.finding.name if job.finding and prop in job.expects else None
        if judgement.counterexample:
            trace = _keep(run, _trace(job, prop, judgement.counterexample))
            finding = trace.finding
        results[prop] = Result(
            job.spec.name,
            job.release,
            job.spec.values,
            prop,
            job.engine,
            judgement.verdict,
            outcome.states,
            run.seconds,
            trace.id if trace else None,
            finding,
            job.scenario,
            judgement.reason,
            job.variant,
        )
    run.results = [results[prop] for prop in outcome.judgements if prop in results]
    return run


def _trace(job: Job, prop: str, behaviour: Behaviour) -> Trace:
    windows = [each.window for each in (job.finding, *job.other_findings) if each]
    behaviour = shrink(job.spec, prop, behaviour, windows)
    steps = replay.confirm(job.spec, prop, behaviour)
    reached = {None, *(name for step in steps for name in step.reaches)}
    known = [each for each in job.other_findings if prop in each.breaks and each.window in reached]
    # A variant may break things outside the window: that is what it is checked for.
    if job.finding and prop in job.expects and (job.variant or job.finding.window in reached):
        known = [job.finding]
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
    if run.job.trace_id and trace.finding:
        name = f"{run.job.trace_id}.{trace.property}" if siblings else run.job.trace_id
        trace = trace.model_copy(update={"id": name})
    run.traces.append(trace)
    return trace


def coverage(plan: Plan, runs: list[Run]) -> list[Result]:
    """Whether each witness is reached and each action fires, in some explored configuration."""
    explored = [run for run in runs if run.job.engine is Engine.EXPLORE]
    if not explored:
        return []
    is_exhaustive = all(run.outcome.is_exhaustive for run in explored)

    def result(prop: str, run: Run, problem: str | None) -> Result:
        verdict = Verdict.VIOLATED if is_exhaustive else Verdict.INCONCLUSIVE
        return Result(
            plan.spec.name,
            run.job.release,
            run.job.spec.values,
            prop,
            Engine.EXPLORE,
            verdict if problem else Verdict.HOLDS,
            run.outcome.states,
            run.seconds,
            scenario=run.job.scenario,
            reason=problem,
        )

    results = []
    for witness in names([each for run in explored for each in run.job.spec.witnesses]):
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
    actions = names([each for run in explored for each in run.job.spec.actions])
    dead = ", ".join(name for name in actions if name not in fired)
    results.append(result(NO_DEAD_ACTION, explored[0], f"never fired: {dead}" if dead else None))
    return results


def exit_status(results: list[Result]) -> int:
    if any(result.is_new() or result.has_vanished() for result in results):
        return 1
    is_unsure = not results or any(result.verdict is Verdict.INCONCLUSIVE for result in results)
    return 3 if is_unsure else 0
