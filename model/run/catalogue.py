"""Reads findings.toml: the violations that are known, and how to make each one show."""

import functools
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pydantic

from model.lang import loader
from model.lang.declarations import Settings, Value
from model.lang.errors import UsageError, prefix_errors, unknown
from model.run.files import check_version, parsing, read_text

FORMAT = 2

_NAME = r"^[a-z0-9]+(-[a-z0-9]+)*$"


class Variant(pydantic.BaseModel):
    """A proposal, or a mix of fixes, that no release has. Only the model checks it."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str = pydantic.Field(pattern=_NAME)
    summary: str
    set: dict[str, Value]  # on top of the finding's own
    breaks: list[str]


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
    variant: list[Variant] = []


class Finding(_Entry):
    """A finding with its releases listed by name, as version 1 of the file has them too."""

    releases: dict[str, list[str]] = {}  # release: the properties that it breaks there
    not_applicable: dict[str, str] = {}  # release: reason
    in_settle: dict[str, list[str]] = {}  # release: those that its tests break in their last step

    def breaks_on(self, release: str | None) -> list[str]:
        listed = self.releases.get(release, []) if release and self.releases else self.breaks
        return [prop for prop in listed if prop in self.breaks]

    def check_in_settle(self) -> None:
        for release, properties in self.in_settle.items():
            broken = self.breaks_on(release)
            if others := [prop for prop in properties if prop not in broken]:
                raise UsageError(unknown("property in in_settle", others[0], broken))

    def is_exposed_by(self, values: Settings) -> bool:
        is_fixed = bool(self.fix) and self.fix.items() <= values.items()
        return self.set.items() <= values.items() and not is_fixed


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
        in_settle: dict[str, list[str]] = {}
        for each in self.breaks_on:
            if not (inside := [r for r in each.among(releases) if r in having]):
                raise UsageError("a range of breaks_on has no release that has the finding")
            having |= dict.fromkeys(inside, each.breaks)
            if each.in_settle:
                in_settle |= dict.fromkeys(inside, each.in_settle)
        shared = {key: getattr(self, key) for key in _Entry.model_fields}
        if self.until and not self.release:
            shared["release"] = list(having)[-1]
        return Finding(**shared, releases=having, not_applicable=skipped, in_settle=in_settle)


class _Version1(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    format_version: int
    finding: list[Finding] = []


class _Version2(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    format_version: int
    spec: str | None = None  # of the findings that name none
    finding: list[_RangedFinding] = []

    @pydantic.model_validator(mode="before")
    @classmethod
    def _share_spec(cls, document: dict[str, Any]) -> dict[str, Any]:
        if "spec" in document and isinstance(entries := document.get("finding"), list):
            for entry in entries:
                if isinstance(entry, dict):
                    entry.setdefault("spec", document["spec"])
        return document


def catalogue_path(source: loader.Source) -> Path:
    return source.folder / "findings.toml"


def bundled_findings() -> list[Finding]:
    return [finding for source in loader.bundled() for finding in read_findings(source)]


def read_findings(source: loader.Source) -> list[Finding]:
    """The findings of this spec. The file may hold its neighbours' too."""
    path = catalogue_path(source)
    entries = _read_entries(path) if path.exists() else []
    listed, neighbours = [entry.name for entry in entries], loader.neighbours(source)
    if twice := [name for name in listed if listed.count(name) > 1]:
        raise UsageError(f"{path}: finding {twice[0]} is listed twice")
    releases = functools.cache(lambda: list(loader.load(source).releases))
    findings = []
    for entry in entries:
        with prefix_errors(f"{path}: {entry.name}"):
            if entry.spec not in (source.name, *neighbours):
                raise UsageError(unknown("spec", entry.spec, neighbours))
            if entry.spec == source.name:
                findings.append(entry if isinstance(entry, Finding) else entry.listed(releases()))
                findings[-1].check_in_settle()
    return findings


def _read_entries(path: Path) -> Sequence[Finding | _RangedFinding]:
    with parsing(path):
        document = tomllib.loads(read_text(path))
        if document.get("format_version") == 1:
            return _Version1.model_validate(document).finding
        check_version(path, "catalogue", document.get("format_version", FORMAT), FORMAT)
        return _Version2.model_validate(document).finding
