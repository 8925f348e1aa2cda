"""Reads findings.toml: the violations that are known, and how to make each one show."""

import functools
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from model.lang import loader
from model.lang.declarations import Spec, Value
from model.lang.errors import UsageError, prefix_errors, unknown
from model.run.files import check_version, parsing, read_text

FORMAT = 2

_NAME = r"^[a-z0-9]+(-[a-z0-9]+)*$"


def assumptions_of(spec: Spec) -> list[str]:
    return [name for name, parameter in spec.parameters.items() if parameter.is_assumption]


class Variant(pydantic.BaseModel):
    """A proposal, or a mix of fixes, that no release has. Only the model checks it."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str = pydantic.Field(pattern=_NAME)
    summary: str
    set: dict[str, Value]  # on top of the finding's own
    breaks: list[str]


class Mutant(pydantic.BaseModel):
    """A way to break one of the system's own mechanisms. No assumption may hide that."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str = pydantic.Field(pattern=_NAME)
    spec: str
    summary: str
    release: str | None = None
    scenario: str | None = None
    set: dict[str, Value] = pydantic.Field(min_length=1)
    covers: list[str] = []  # the assumptions that could have hidden it


class _Entry(pydantic.BaseModel):
    """The keys of a finding that every version of the file has."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str = pydantic.Field(pattern=_NAME)
    spec: str
    status: Literal["open", "trade-off", "limit", "fixed", "rule"]
    summary: str
    release: str | None = None  # where its traces are discovered; by default the newest
    scenario: str | None = None
    set: dict[str, Value] = {}  # turns its assumption off
    fix: dict[str, Value] = {}
    window: str | None = None
    breaks: dict[str, str] = pydantic.Field(min_length=1)  # property: component, headline first
    also: dict[str, str] = {}  # the same, for what another finding breaks in its tests
    upstream: str | None = None
    ran_on_real_code: bool = False
    on_servers: str | None = None  # what was seen of it with `vllm serve`
    message: str = ""  # what the rig's message must contain for a tour to count as meeting it
    cause: str | None = None  # the finding that it shares its cause with
    variant: list[Variant] = []


class Finding(_Entry):
    """A finding with its releases listed by name, as version 1 of the file has them too."""

    releases: dict[str, list[str]] = {}  # release: the properties that it breaks there
    not_applicable: dict[str, str] = {}  # release: reason
    in_settle: dict[str, list[str]] = {}  # release: those that its tests break in their last step

    def breaks_on(self, release: str | None) -> list[str]:
        listed = self.releases.get(release, []) if release and self.releases else self.breaks
        return [prop for prop in listed if prop in self.breaks]

    @property
    def bug(self) -> str:
        """The same for all findings that have one cause."""
        return self.cause or self.name

    def check_in_settle(self) -> None:
        for release, properties in self.in_settle.items():
            broken = self.breaks_on(release)
            if others := [prop for prop in properties if prop not in broken]:
                raise UsageError(unknown("property in in_settle", others[0], broken))

    def assumptions(self, spec: Spec) -> list[str]:
        """Those that it turns off."""
        return [name for name in assumptions_of(spec) if self.set.get(name) is False]

    def is_exposed_by(self, spec: Spec) -> bool:
        """With a window it is enough that its assumptions are off, whatever the sizes."""
        values = spec.values.items()
        if self.fix and self.fix.items() <= values:
            return False
        off = dict.fromkeys(self.assumptions(spec), False)
        return (off if off and self.window else self.set).items() <= values


class _Range(pydantic.BaseModel):
    """Releases from `since` up to, but not including, `until`. Either end may be open."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    since: str | None = None
    until: str | None = None

    def among(self, releases: list[str]) -> list[str]:
        for bound in (self.since, self.until):
            if bound is not None and bound not in releases:
                raise UsageError(unknown("release", bound, releases))
        start = releases.index(self.since) if self.since else 0
        end = releases.index(self.until) if self.until else len(releases)
        if start >= end:
            raise UsageError("a range has no release in it; `until` is the first one outside it")
        return releases[start:end]


class _BreaksOn(_Range):
    breaks: list[str] = pydantic.Field(min_length=1)
    in_settle: list[str] = []


class _NotApplicable(_Range):
    reason: str


class _RangedFinding(_Entry, _Range):
    """A finding as version 2 of the file has it."""

    breaks_on: list[_BreaksOn] = []
    not_applicable: list[_NotApplicable] = []

    def listed(self, releases: list[str]) -> Finding:
        skipped = {r: each.reason for each in self.not_applicable for r in each.among(releases)}
        having: dict[str, list[str]] = {}
        if self.model_fields_set & {"since", "until", "breaks_on"}:
            having = {r: list(self.breaks) for r in self.among(releases) if r not in skipped}
            if not having:
                raise UsageError("it is not applicable on any release that has it")
            if self.status == "fixed" and not self.until:
                having.pop(releases[-1], None)
        in_settle: dict[str, list[str]] = {}
        for each in self.breaks_on:
            if not (inside := [r for r in each.among(releases) if r in having]):
                raise UsageError("a range of breaks_on has no release that has the finding")
            having |= dict.fromkeys(inside, each.breaks)
            if each.in_settle:
                in_settle |= dict.fromkeys(inside, each.in_settle)
        shared = {key: getattr(self, key) for key in _Entry.model_fields}
        if having and (self.until or self.status == "fixed") and not self.release:
            shared["release"] = list(having)[-1]
        return Finding(**shared, releases=having, not_applicable=skipped, in_settle=in_settle)


class _Version1(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    format_version: int
    finding: list[Finding] = []


class _Version2(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    format_version: int
    spec: str | None = None  # of the findings and mutants that name none
    finding: list[_RangedFinding] = []
    mutant: list[Mutant] = []
    deployment_finding: list[dict[str, Any]] = []  # They have no trace, so only gen reads them.
    assumptions: dict[str, Annotated[str, pydantic.Field(min_length=1)]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _share_spec(cls, document: dict[str, Any]) -> dict[str, Any]:
        for entries in (document.get("finding"), document.get("mutant")):
            for entry in entries if "spec" in document and isinstance(entries, list) else ():
                if isinstance(entry, dict):
                    entry.setdefault("spec", document["spec"])
        return document


@dataclass(frozen=True)
class Catalogue:
    """What findings.toml says of one spec."""

    findings: list[Finding]
    mutants: list[Mutant] = field(default_factory=list)
    # Why each has no finding, or is wider than its finding's window.
    assumptions: dict[str, str] = field(default_factory=dict)
    is_audited: bool = False  # whether its assumptions must all be accounted for


def catalogue_path(source: loader.Source) -> Path:
    return source.folder / "findings.toml"


def bundled_findings() -> list[Finding]:
    return [finding for source in loader.bundled() for finding in read_findings(source)]


def read_findings(source: loader.Source) -> list[Finding]:
    return read_catalogue(source).findings


def read_catalogue(source: loader.Source) -> Catalogue:
    """The entries of this spec. The file may hold its neighbours' too."""
    path, neighbours = catalogue_path(source), loader.neighbours(source)
    document = _read(path)
    mutants = document.mutant if isinstance(document, _Version2) else []
    if isinstance(document, _Version2) and document.deployment_finding and not source.is_bundled:
        raise UsageError(f"{path}: only a bundled connector can have a deployment_finding")
    entries: list[_Entry | Mutant] = [*document.finding, *mutants]
    listed = [entry.name for entry in entries]
    if twice := [name for name in listed if listed.count(name) > 1]:
        raise UsageError(f"{path}: finding {twice[0]} is listed twice")
    for entry in entries:
        with prefix_errors(f"{path}: {entry.name}"):
            _check_spec(entry.spec, source, neighbours)
    releases = functools.cache(lambda: list(loader.load(source).releases))
    findings = []
    for each in (entry for entry in document.finding if entry.spec == source.name):
        with prefix_errors(f"{path}: {each.name}"):
            findings.append(each if isinstance(each, Finding) else each.listed(releases()))
            findings[-1].check_in_settle()
            _check_cause(each, source)
    reasons: dict[str, str] = {}
    if isinstance(document, _Version2) and document.assumptions:
        with prefix_errors(f"{path}: [assumptions]"):
            if not document.spec:
                raise UsageError("it needs a top-level `spec`")
            _check_spec(document.spec, source, neighbours)
        reasons = document.assumptions if document.spec == source.name else {}
    mutants = [each for each in mutants if each.spec == source.name]
    return Catalogue(findings, mutants, reasons, source.is_bundled or bool(mutants or reasons))


def _check_spec(name: str, source: loader.Source, neighbours: list[str]) -> None:
    if name not in (source.name, *neighbours):
        raise UsageError(unknown("spec", name, neighbours))


def _check_cause(finding: _Entry, source: loader.Source) -> None:
    if finding.cause is None:
        return
    sources = loader.bundled() if source.is_bundled else [source]
    causes = {f.name: f.cause for each in sources for f in _read(catalogue_path(each)).finding}
    del causes[finding.name]
    if finding.cause not in causes:
        raise UsageError(unknown("cause", finding.cause, causes))
    if further := causes[finding.cause]:
        raise UsageError(f"its cause {finding.cause} has a cause itself, {further}")


def _read(path: Path) -> _Version1 | _Version2:
    if not path.exists():
        return _Version2(format_version=FORMAT)
    return _parse(path, read_text(path))


@functools.lru_cache(maxsize=32)  # Each finding with a cause looks into every catalogue.
def _parse(path: Path, text: str) -> _Version1 | _Version2:
    with parsing(path):
        document = tomllib.loads(text)
        if document.get("format_version") == 1:
            return _Version1.model_validate(document)
        check_version(path, "catalogue", document.get("format_version", FORMAT), FORMAT)
        return _Version2.model_validate(document)
