"""Turns a command line into jobs: one engine on one configuration of one spec."""

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from model.lang import loader
from model.lang.declarations import Settings, Spec, names
from model.lang.errors import UsageError, prefix_errors, unknown
from model.lang.outcome import NO_DEADLOCK
from model.run.catalogue import Finding, catalogue_path, read_findings


class Engine(enum.StrEnum):
    EXPLORE = "explore"
    BMC = "bmc"
    INDUCT = "induct"


@dataclass(frozen=True)
class Selection:
    spec: str | None = None
    release: str | None = None
    scenario: str | None = None
    settings: Settings = field(default_factory=dict)
    engine: Engine | None = None

    @property
    def is_narrowed(self) -> bool:
        return bool(self.settings or self.scenario)


@dataclass(frozen=True)
class Job:
    title: str
    spec: Spec
    release: str | None
    scenario: str | None
    engine: Engine
    # With a finding's window open, exactly the expected properties must break.
    finding: Finding | None = None
    expects: Sequence[str] = ()
    variant: str | None = None  # its fix, or one of its variants
    trace_id: str | None = None  # for the traces that are kept in the catalogue's name
    other_findings: Sequence[Finding] = ()  # also exposed here, so their violations are not new
    only: str | None = None  # the one property to report
    older: Callable[[], list[Spec]] = list  # loads the models of `also_on`, newest first

    @property
    def is_scenario(self) -> bool:
        return not self.finding and not self.only


@dataclass(frozen=True)
class Plan:
    spec: Spec  # with the release's switches, and all else at its default
    release: str | None
    settings: Settings  # from --set
    findings: list[Finding]
    jobs: list[Job]
    # A narrowed run, or one release, leaves mechanisms out on purpose, so that is no failure.
    judges_coverage: bool


def plans(selection: Selection) -> list[Plan]:
    """A plan for each spec that has the selected release, scenario and parameters."""
    sources = [loader.find(selection.spec)] if selection.spec else loader.bundled()
    specs = {source: loader.load(source) for source in sources}
    wanted = [
        ("release", selection.release, "releases"),
        ("scenario", selection.scenario, "scenarios"),
    ]
    wanted += [("parameter", name, "parameters") for name in selection.settings]
    for what, name, section in wanted:
        having = {
            k: spec for k, spec in specs.items() if not name or name in getattr(spec, section)
        }
        if not having:
            choices = dict.fromkeys(c for spec in specs.values() for c in getattr(spec, section))
            raise UsageError(unknown(what, name, choices))
        specs = having
    return [_plan(source, spec, selection) for source, spec in specs.items()]


def _plan(source: loader.Source, declared: Spec, selection: Selection) -> Plan:
    newest = next(reversed(declared.releases), None)
    release, engine = selection.release or newest, selection.engine or Engine.EXPLORE
    findings = _findings(source, declared)

    def job(title: str, release: str | None, scenario: str | None, settings: Settings) -> Job:
        place = " ".join(filter(None, [source.name, release, scenario and f"scenario {scenario}"]))
        with prefix_errors(place):
            spec = loader.load(source, {**declared.settings_for(release, scenario), **settings})
        return Job(title, spec, release, scenario, engine)

    def scenario_job(scenario: str | None) -> Job:
        """Check a scenario. Findings that --set exposes, or that assume nothing, are known."""
        on = release
        if scenario and not declared.scenarios[scenario].runs_on(on):
            having = list(filter(declared.scenarios[scenario].runs_on, declared.releases))
            if selection.release:
                raise UsageError(unknown(f"release of scenario {scenario}", on, having))
            on = having[-1]
        changed = job(scenario or source.name, on, scenario, selection.settings)
        plain = job("", on, scenario, {}) if selection.settings else changed
        other_findings = [
            each
            for each in findings
            if each.is_exposed_by(changed.spec.values)
            and (not each.is_exposed_by(plain.spec.values) or (not each.set and each.breaks_on(on)))
        ]
        older = [
            declared.as_released(each, scenario, selection.settings)
            for each in reversed(declared.toured_on(scenario))
            if each in declared.touring.also_on and each != on
        ]
        return replace(
            changed,
            other_findings=other_findings,
            older=functools.partial(_load_all, source, older),
        )

    def finding_jobs(finding: Finding) -> Iterator[Job]:
        """Check a finding with its assumption off, then with its fix and each variant."""
        discovered_on = finding.release or newest
        on = selection.release or discovered_on
        if on in finding.not_applicable:
            return

        def finding_job(title: str, settings: Settings, expects: Sequence[str]) -> Job:
            plain = job(title, on, finding.scenario, {**finding.set, **settings})
            return replace(plain, finding=finding, expects=expects)

        shown = finding_job(finding.name, {}, finding.breaks_on(on))
        if on != discovered_on:
            # Its window may lie inside another's, which it then has to open too.
            others = [
                each
                for each in findings
                if each.set and each.set.items() < finding.set.items() and each.breaks_on(on)
            ]
            shown = replace(shown, other_findings=others)
            # Where the release does without the assumption, its scenario has covered this.
            if shown.expects or all(each.spec.values != shown.spec.values for each in jobs):
                yield shown
            return
        yield replace(shown, trace_id=finding.name)
        if finding.fix:
            yield replace(finding_job("  with its fix", finding.fix, ()), variant="fix")
        for each in finding.variant:
            varied = finding_job(f"  {each.name}", each.set, each.breaks)
            yield replace(varied, variant=each.name, trace_id=f"{finding.name}.{each.name}")

    scenarios: list[str | None] = [selection.scenario]
    if declared.scenarios and not selection.scenario:
        scenarios = [
            name
            for name, each in declared.scenarios.items()
            if not selection.release or each.runs_on(release)
        ]
    jobs = [scenario_job(each) for each in scenarios]
    is_whole = not selection.is_narrowed
    if is_whole and release == newest and selection.engine in (None, Engine.INDUCT):
        for name, settings in declared.proofs:
            proof = job("induction", release, None, settings)
            jobs.append(replace(proof, engine=Engine.INDUCT, only=name))
    if is_whole and engine is not Engine.INDUCT:
        jobs += [each for finding in findings for each in finding_jobs(finding)]
    judges_coverage = is_whole and engine is Engine.EXPLORE and not selection.release
    spec = job("", release, None, {}).spec
    return Plan(spec, release, selection.settings, findings, jobs, judges_coverage)


def _load_all(source: loader.Source, settings: list[Settings]) -> list[Spec]:
    return [loader.load(source, each) for each in settings]


def _findings(source: loader.Source, spec: Spec) -> list[Finding]:
    listed = read_findings(source)
    for finding in listed:
        with prefix_errors(f"{catalogue_path(source)}: {finding.name}"):
            _validate(finding, spec)
    return listed


def _validate(finding: Finding, spec: Spec) -> None:
    properties = [*spec.properties, NO_DEADLOCK]
    mentions: list[tuple[str, Sequence[str | None], list[str]]] = [
        ("scenario", [finding.scenario], list(spec.scenarios)),
        (
            "release",
            [finding.release, *finding.releases, *finding.not_applicable],
            [*spec.releases],
        ),
        ("window", [finding.window], names(spec.witnesses)),
        ("property", list(finding.breaks), properties),
        *(
            ("property", each, [*finding.breaks, *finding.also])
            for each in finding.releases.values()
        ),
        *(("property", each.breaks, properties) for each in finding.variant),
    ]
    for what, mentioned, choices in mentions:
        for name in mentioned:
            if name is not None and name not in choices:
                raise UsageError(unknown(what, name, choices))
    # The catalogue's values are compared with the spec's, so they must have its types too.
    settings = [finding.set, finding.fix, *(each.set for each in finding.variant)]
    for name, value in (item for each in settings for item in each.items()):
        if name not in spec.parameters:
            raise UsageError(unknown("parameter", name, spec.parameters))
        if type(value) is not type(spec.parameters[name].default):
            choices_text = spec.parameters[name].describe_choices()
            raise UsageError(f"{name} cannot be {str(value)!r}; choose from: {choices_text}")
