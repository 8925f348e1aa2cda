"""Turns a command line into jobs: one engine on one configuration of one spec."""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from model import loader
from model.catalogue import Finding, catalogue_path, read_findings
from model.declarations import Settings, Spec, names
from model.errors import SpecError, UsageError, unknown
from model.outcome import NO_DEADLOCK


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
    scenario: str | None
    engine: Engine
    shows: Finding | None = None  # must break the finding's properties, and no others
    fixes: Finding | None = None  # has the finding's window open and its fix on
    only: str | None = None  # the one property to report


@dataclass(frozen=True)
class Plan:
    spec: Spec  # with the release's switches, and all else at its default
    release: str | None
    findings: list[Finding]
    jobs: list[Job]
    # A narrowed run leaves mechanisms out on purpose, so what it does not reach is no failure.
    judges_coverage: bool


def plans(selection: Selection) -> list[Plan]:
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
    release = selection.release or next(reversed(declared.releases), None)
    switches = declared.releases[release] if release else {}
    findings = _findings(source, declared)

    def configured(scenario: str | None, settings: Settings) -> Spec:
        sizes = declared.scenarios[scenario].settings if scenario else {}
        place = " ".join(filter(None, [source.name, release, scenario and f"scenario {scenario}"]))
        with _blaming(place):
            return loader.load(source, {**switches, **sizes, **settings})

    engine = selection.engine or Engine.EXPLORE
    scenarios: list[str | None] = [selection.scenario]
    if declared.scenarios and not selection.scenario:
        scenarios = list(declared.scenarios)
    jobs = [Job(s or source.name, configured(s, selection.settings), s, engine) for s in scenarios]
    if not selection.is_narrowed and selection.engine in (None, Engine.INDUCT):
        jobs += [
            Job("induction", configured(None, settings), None, Engine.INDUCT, only=name)
            for name, settings in declared.proofs.items()
        ]
    if not selection.is_narrowed and engine is not Engine.INDUCT:
        for each in findings:
            exposed = configured(each.scenario, each.set)
            jobs.append(Job(each.name, exposed, each.scenario, engine, shows=each))
            if each.fix:
                fixed = configured(each.scenario, each.set | each.fix)
                jobs.append(Job("  with its fix", fixed, each.scenario, engine, fixes=each))
    judges_coverage = engine is Engine.EXPLORE and not selection.is_narrowed
    return Plan(configured(None, {}), release, findings, jobs, judges_coverage)


def _findings(source: loader.Source, spec: Spec) -> list[Finding]:
    listed = read_findings(source.folder)
    for finding in listed:
        with _blaming(f"{catalogue_path(source.folder)}: {finding.name}"):
            if finding.spec == source.name:
                _validate(finding, spec)
            elif finding.spec not in (neighbours := loader.neighbours(source)):
                raise UsageError(unknown("spec", finding.spec, neighbours))
    return [each for each in listed if each.spec == source.name]


def _validate(finding: Finding, spec: Spec) -> None:
    properties = [*spec.properties, NO_DEADLOCK]
    mentions: list[tuple[str, Sequence[str | None], list[str]]] = [
        ("scenario", [finding.scenario], list(spec.scenarios)),
        ("window", [finding.window], names(spec.witnesses)),
        ("property", list(finding.breaks), properties),
        *(("property", list(broken), properties) for broken in finding.releases.values()),
    ]
    for what, mentioned, choices in mentions:
        for name in mentioned:
            if name is not None and name not in choices:
                raise UsageError(unknown(what, name, choices))
    # The catalogue's values are compared with the spec's, so they must have its types too.
    for name, value in (finding.set | finding.fix).items():
        if name not in spec.parameters:
            raise UsageError(unknown("parameter", name, spec.parameters))
        if type(value) is not type(spec.parameters[name].default):
            choices_text = spec.parameters[name].describe_choices()
            raise UsageError(f"{name} cannot be {str(value)!r}; choose from: {choices_text}")


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Say where a bad name or value came from."""
    try:
        yield
    except SpecError:
        raise
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
