"""Turns a command line into jobs: one engine on one configuration of one spec."""

import enum
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from model.lang import loader
from model.lang.declarations import Settings, Spec, names
from model.lang.errors import UsageError, prefix_errors, unknown
from model.lang.outcome import NO_DEADLOCK
from model.run import vacuity
from model.run.catalogue import (
    Catalogue,
    Finding,
    Mutant,
    assumptions_of,
    catalogue_path,
    read_catalogue,
)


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
    properties: Sequence[str] = ()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.settings or self.scenario or self.properties)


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
    properties: Sequence[str] = ()  # from --property
    mutant: Mutant | None = None
    # Assumptions that are on here, with their windows. What they exclude outside is searched too.
    lifted: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Settings that close its findings again. What they exclude is compared with the finding's
    # window or, for findings that have none, stands for it.
    restored: Settings = field(default_factory=dict)

    @property
    def is_scenario(self) -> bool:
        return not (self.finding or self.only or self.mutant)

    @property
    def assumed(self) -> list[str]:
        return [name for name in assumptions_of(self.spec) if self.spec.values[name]]

    @property
    def wanted(self) -> list[str]:
        """The properties that it must give a verdict on."""
        asked = [self.only] if self.only else self.properties
        return [p for p in [*self.spec.properties, NO_DEADLOCK] if not asked or p in asked]

    @property
    def windows(self) -> list[str]:
        findings = [] if self.variant else [self.finding, *self.other_findings]
        return [each.window for each in findings if each and each.window]

    @property
    def lifted_windows(self) -> list[str]:
        return [window for windows in self.lifted.values() for window in windows]

    def excusing(self, prop: str) -> list[Finding]:
        """The findings that are known to break a property here, its own first."""
        own = [self.finding] if self.finding and prop in self.expects else []
        return own + [each for each in self.other_findings if prop in each.breaks]


@dataclass(frozen=True)
class Plan:
    spec: Spec  # with the release's switches, and all else at its default
    release: str | None
    settings: Settings  # from --set
    catalogue: Catalogue
    jobs: list[Job]
    # A narrowed run, or one release, leaves mechanisms out on purpose, so that is no failure.
    judges_coverage: bool
    required: Sequence[str]  # the properties that some scenario must check

    @property
    def findings(self) -> list[Finding]:
        return self.catalogue.findings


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
    planned = [_plan(source, spec, selection) for source, spec in specs.items()]
    specs_run = [each for plan in planned for each in [plan.spec, *(j.spec for j in plan.jobs)]]
    known = dict.fromkeys([*(name for each in specs_run for name in each.properties), NO_DEADLOCK])
    for name in selection.properties:
        if name not in known:
            raise UsageError(unknown("property", name, known))
    return [plan for plan in planned if plan.jobs or plan.required or not selection.properties]


def _plan(source: loader.Source, declared: Spec, selection: Selection) -> Plan:
    newest = next(reversed(declared.releases), None)
    release, engine = selection.release or newest, selection.engine or Engine.EXPLORE
    catalogue = _catalogue(source, declared)
    findings = catalogue.findings

    def having(release: str | None) -> list[Finding]:
        """The findings that a release has, each with only what it breaks there."""
        broken = ((each, _breaks_on(each, release, declared)) for each in findings)
        return [
            each.model_copy(update={"breaks": {prop: each.breaks[prop] for prop in properties}})
            for each, properties in broken
            if properties
        ]

    def job(title: str, release: str | None, scenario: str | None, settings: Settings) -> Job:
        place = " ".join(filter(None, [source.name, release, scenario and f"scenario {scenario}"]))
        with prefix_errors(place):
            spec = loader.load(source, {**declared.settings_for(release, scenario), **settings})
        return Job(title, spec, release, scenario, engine, properties=selection.properties)

    def scenario_job(scenario: str | None) -> Job:
        """Check a scenario. Findings that --set exposes, or that assume nothing, are known."""
        on = release
        if scenario and not declared.scenarios[scenario].runs_on(on):
            running = list(filter(declared.scenarios[scenario].runs_on, declared.releases))
            if selection.release:
                raise UsageError(unknown(f"release of scenario {scenario}", on, running))
            on = running[-1]
        changed = job(scenario or source.name, on, scenario, selection.settings)
        plain = job("", on, scenario, {}) if selection.settings else changed
        other_findings = [
            each
            for each in having(on)
            if each.is_exposed_by(changed.spec)
            and not (each.set and each.is_exposed_by(plain.spec))
        ]
        windowless = (each for each in other_findings if not each.window)
        usual = plain.spec.values
        opened = {k: usual[k] for each in windowless for k in each.set if type(usual[k]) is not int}
        older = [
            declared.as_released(each, scenario, selection.settings)
            for each in reversed(declared.toured_on(scenario))
            if each in declared.touring.also_on and each != on
        ]
        return replace(
            changed,
            other_findings=other_findings,
            older=functools.partial(_load_all, source, older),
            lifted=_liftable(changed, catalogue, having(on), selection.settings),
            restored={k: v for k, v in opened.items() if changed.spec.values[k] != v},
        )

    def finding_jobs(finding: Finding) -> Iterator[Job]:
        """Check a finding with its assumption off, then with its fix and each variant."""
        discovered_on = finding.release or newest
        if discovered_on in finding.not_applicable:
            had = (
                each for each in reversed(declared.releases) if _breaks_on(finding, each, declared)
            )
            discovered_on = next(had, discovered_on)
        on = selection.release or discovered_on
        if on in finding.not_applicable:
            return

        def finding_job(title: str, settings: Settings, expects: Sequence[str]) -> Job:
            plain = job(title, on, finding.scenario, {**finding.set, **settings})
            return replace(plain, finding=finding, expects=expects)

        shown = finding_job(finding.name, {}, _breaks_on(finding, on, declared))
        others = [f for f in having(on) if f.name != finding.name and f.is_exposed_by(shown.spec)]
        own = set(finding.assumptions(shown.spec))
        # Its window may lie inside another's, which it then has to open too.
        opened = (set(each.assumptions(shown.spec)) for each in others)
        own -= {name for each in opened if each < own for name in each}
        usual = declared.settings_for(on, finding.scenario)
        restored = {name: True for name in sorted(own) if usual.get(name, True) and shown.expects}
        shown = replace(shown, other_findings=others, restored=restored)
        if on != discovered_on:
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
            vacuity.refuse_empty_proof(proof.spec, name)
            jobs.append(replace(proof, engine=Engine.INDUCT, only=name))
    if is_whole and engine is not Engine.INDUCT:
        jobs += [each for finding in findings for each in finding_jobs(finding)]
    judges_coverage = is_whole and engine is Engine.EXPLORE and not selection.release
    for mutant in catalogue.mutants if judges_coverage else ():
        on = mutant.release or newest
        with prefix_errors(f"{catalogue_path(source)}: {mutant.name}"):
            broken = job(mutant.name, on, mutant.scenario, mutant.set)
            _check_mutant(mutant, broken)
        known = [each for each in having(on) if each.is_exposed_by(broken.spec)]
        # What a finding breaks anyway does not count, unless it is the mutant that brings it back.
        known = [each for each in known if each.set.keys().isdisjoint(mutant.set)]
        jobs.append(replace(broken, mutant=mutant, other_findings=known))
    spec = job("", release, None, {}).spec
    required = [p for p in [*spec.properties, NO_DEADLOCK] if is_whole or p in selection.properties]
    checked = [each.spec for each in jobs if not each.mutant]
    vacuity.refuse_dropped(declared, checked)
    if is_whole:
        opened = [
            {**declared.settings_for(each.release or newest, each.scenario), **each.set, **more}
            for each in findings
            for more in [{}, each.fix, *(variant.set for variant in each.variant)]
        ]
        vacuity.refuse_always_empty(declared, checked, opened)
    jobs = [each for each in jobs if each.wanted]
    return Plan(spec, release, selection.settings, catalogue, jobs, judges_coverage, required)


def _breaks_on(finding: Finding, release: str | None, spec: Spec) -> list[str]:
    """A fixed finding that lists no releases is gone after the one that it is discovered on."""
    if release in finding.not_applicable:
        return []
    if finding.status == "fixed" and not finding.releases and not _models_old_code(finding, spec):
        older = list(spec.releases)[:-1]
        if finding.release not in older or release not in older[: older.index(finding.release) + 1]:
            return []
    return finding.breaks_on(release)


def _models_old_code(finding: Finding, spec: Spec) -> bool:
    """Whether a fixed finding's run is meant to lack the fix, though it names no older release."""
    newest = {**spec.values, **spec.settings_for(next(reversed(spec.releases), None), None)}
    changed = {name for name, value in finding.set.items() if newest[name] != value}
    if finding.fix and changed:
        lacks_fix = not finding.fix.items() <= {**newest, **finding.set}.items()
        return lacks_fix and not (spec.releases and changed.isdisjoint(finding.fix))
    if spec.releases:
        return any(not changed.isdisjoint(switches) for switches in spec.releases.values())
    # A number is taken for a size, which today's code can have too.
    return any(type(newest[name]) is not int for name in changed - {*assumptions_of(spec)})


def _liftable(
    job: Job, catalogue: Catalogue, had: list[Finding], settings: Settings
) -> dict[str, list[str]]:
    """The assumptions that may hide nothing outside the windows of findings, with those windows.

    If the release has none of an assumption's findings, it may hide the windows of those that are
    not applicable, and else nothing at all.
    """
    lifted = {}
    for name in (each for each in job.assumed if each not in settings):
        listed, present = (
            [f for f in each if f.set.get(name) is False] for each in (catalogue.findings, had)
        )
        present = present or [each for each in listed if job.release in each.not_applicable]
        needs_finding = catalogue.is_audited and name not in catalogue.assumptions
        if (listed or needs_finding) and all(each.window for each in present):
            lifted[name] = [each.window for each in present if each.window]
    return lifted


def _load_all(source: loader.Source, settings: list[Settings]) -> list[Spec]:
    return [loader.load(source, each) for each in settings]


def _catalogue(source: loader.Source, spec: Spec) -> Catalogue:
    catalogue, path = read_catalogue(source), catalogue_path(source)
    for finding in catalogue.findings:
        with prefix_errors(f"{path}: {finding.name}"):
            _validate(finding, spec)
    for mutant in catalogue.mutants:
        with prefix_errors(f"{path}: {mutant.name}"):
            _check_names("scenario", [mutant.scenario], spec.scenarios)
            _check_names("release", [mutant.release], spec.releases)
            _check_names("assumption", mutant.covers, assumptions_of(spec))
            _check_settings(mutant.set, spec)
    with prefix_errors(f"{path}: [assumptions]"):
        _check_names("assumption", catalogue.assumptions, assumptions_of(spec))
    return catalogue


def _check_mutant(mutant: Mutant, job: Job) -> None:
    for name in assumptions_of(job.spec):
        if name not in job.assumed and (name in mutant.set or name in mutant.covers):
            raise UsageError(f"assumption {name} is off in this mutant's run")


def _check_names(what: str, mentioned: Iterable[str | None], choices: Collection[str]) -> None:
    for name in mentioned:
        if name is not None and name not in choices:
            raise UsageError(unknown(what, name, choices))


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
    for mention in mentions:
        _check_names(*mention)
    for settings in [finding.set, finding.fix, *(each.set for each in finding.variant)]:
        _check_settings(settings, spec)


def _check_settings(settings: Settings, spec: Spec) -> None:
    """The catalogue's values are compared with the spec's, so they must have its types too."""
    for name, value in settings.items():
        if name not in spec.parameters:
            raise UsageError(unknown("parameter", name, spec.parameters))
        if type(value) is not type(spec.parameters[name].default):
            choices_text = spec.parameters[name].describe_choices()
            raise UsageError(f"{name} cannot be {str(value)!r}; choose from: {choices_text}")
