"""Reads findings.toml: the violations that are known, and how to make each one show."""

import tomllib
from pathlib import Path
from typing import Literal

import pydantic

from model.lang.declarations import Settings, Value
from model.lang.errors import UsageError
from model.run.files import check_version, explain, read_text

FORMAT = 1


_NAME = r"^[a-z0-9]+(-[a-z0-9]+)*$"


class Variant(pydantic.BaseModel):
    """A proposal, or a mix of fixes, that no release has. Only the model checks it."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str = pydantic.Field(pattern=_NAME)
    summary: str
    set: dict[str, Value]  # on top of the finding's own
    breaks: list[str]


class Finding(pydantic.BaseModel):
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
    releases: dict[str, list[str]] = {}
    not_applicable: dict[str, str] = {}  # release: reason
    upstream: str | None = None
    ran_on_real_code: bool = False
    variant: list[Variant] = []

    def breaks_on(self, release: str | None) -> list[str]:
        listed = self.releases.get(release, []) if release and self.releases else self.breaks
        return [prop for prop in listed if prop in self.breaks]

    def is_exposed_by(self, values: Settings) -> bool:
        is_fixed = bool(self.fix) and self.fix.items() <= values.items()
        return self.set.items() <= values.items() and not is_fixed


class _Catalogue(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    format_version: int
    finding: list[Finding] = []


def catalogue_path(folder: Path) -> Path:
    return folder / "findings.toml"


def read_findings(folder: Path) -> list[Finding]:
    path = catalogue_path(folder)
    if not path.exists():
        return []
    try:
        document = tomllib.loads(read_text(path))
        check_version(path, "catalogue", document.get("format_version", FORMAT), FORMAT)
        findings = _Catalogue.model_validate(document).finding
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except pydantic.ValidationError as error:
        raise UsageError(f"{path}: {explain(error)}") from None
    listed = [finding.name for finding in findings]
    if twice := [name for name in listed if listed.count(name) > 1]:
        raise UsageError(f"{path}: finding {twice[0]} is listed twice")
    return findings
