"""Reads the findings that only a deployment shows, and says which failures each one explains.

They are the [[deployment_finding]] tables of spec/connectors/*/findings.toml. It reads those as
files, since under pytest `spec` and `model` may be a user's own modules.
"""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic.dataclasses import dataclass

from gen.rig import factory
from gen.rig.deployment import CHOICES, Deployment
from gen.rig.factory.entry import Config, Entry
from gen.rig.journal import Violation
from gen.run import releases
from gen.run.record import Record
from gen.run.releases import table

NAME = r"[a-z0-9]+(-[a-z0-9]+)*"
_ANY = "any"  # connector, for a bug of the engine's own. An outside one is not to blame for it.
_Text = Annotated[str, pydantic.Field(min_length=1)]
_Listed = pydantic.BeforeValidator(lambda given: given if isinstance(given, list) else [given])
_Texts = Annotated[list[_Text], _Listed, pydantic.Field(min_length=1)]
_Values = Annotated[list[Any], _Listed, pydantic.Field(min_length=1)]


@dataclass(frozen=True, config=pydantic.ConfigDict(extra="forbid"), kw_only=True)
class DeploymentFinding:
    """docs/formats.md explains the keys."""

    folder: Path
    name: Annotated[str, pydantic.Field(pattern=f"^{NAME}$")]
    connector: _Texts
    summary: _Text
    status: Literal["open", "trade-off", "limit", "fixed"] = "open"
    since: str = "0.35.0"
    until: str | None = None
    breaks: Annotated[dict[str, _Text], pydantic.Field(min_length=1)]
    message: _Texts
    also: dict[str, _Text] = field(default_factory=dict)
    needs: dict[str, _Values] = field(default_factory=dict)
    steps: list[_Text] = field(default_factory=list)
    window: _Text | None = None
    upstream: str | None = None
    cause: str | None = None

    @property
    def bug(self) -> str:
        """The same for all findings that have one cause."""
        return self.cause or self.name

    @property
    def releases(self) -> list[str]:
        known = [name for name, each in table().releases.items() if each.versions["vllm"] == name]
        for bound in filter(None, (self.since, self.until)):
            _check_known("release", bound, known)
        return known[known.index(self.since) : known.index(self.until) if self.until else None]

    @property
    def reproduction(self) -> Path:
        return self.folder / f"{self.name}.json"

    @property
    def patch(self) -> Path:
        return self.folder / f"{self.name}.patch"

    def is_in(self, deployment: Deployment) -> bool:
        """Whether the deployment has one of the listed values, for each key of `needs`."""
        return all(
            any(each in wanted for each in _values(deployment, key))
            for key, wanted in self.needs.items()
        )

    def is_met_by(self, steps: Sequence[str]) -> bool:
        """A text that `steps` lists twice needs two steps."""
        return all(sum(t in each for each in steps) >= self.steps.count(t) for t in self.steps)

    def explains(self, deployment: Deployment, record: Record, violation: Violation) -> bool:
        """What it `also` breaks counts only in a run that has its message."""
        is_reached = self.window in (None, *record.windows)
        if not (is_reached and self.is_met_by(record.steps) and self.is_in(deployment)):
            return False
        if _is_listed(violation, self.also):
            return any(map(self.is_shown_by, record.all_violations))
        return self.is_shown_by(violation)

    def is_shown_by(self, violation: Violation) -> bool:
        has_message = any(text in violation.detail for text in self.message)
        return has_message and _is_listed(violation, self.breaks)


def found(subject: str, release: str, config: Config | None = None) -> list[DeploymentFinding]:
    """Those of a bundled spec or a config's label. With a config, also those of its connectors."""
    entries = [*factory.entries_of(config)] if config else entries_of_spec(subject)
    names = {_ANY, subject, *(each.name for each in entries)}
    names |= {each.label_of(config) or subject for each in entries if config}
    vllm = table().releases[release].versions["vllm"]
    return [each for each in catalogue() if vllm in each.releases and names & {*each.connector}]


@functools.cache
def catalogue() -> list[DeploymentFinding]:
    """Raises TableError for any mistake, since one could excuse too much or nothing."""
    paths = sorted(releases.SPEC_FOLDER.glob("connectors/*/findings.toml"))
    causes: dict[str, str | None] = {}
    statuses: dict[str, str | None] = {}
    findings = []
    for path in paths:
        with releases.checking(path):
            document = releases.read(path)
            causes |= {each["name"]: each.get("cause") for each in document.get("finding", ())}
            statuses |= {each["name"]: each.get("status") for each in document.get("finding", ())}
        for entry in document.get("deployment_finding", ()):
            with releases.checking(f"{path}: {entry.get('name')}"):
                findings.append(DeploymentFinding(folder=path.parent, **entry))
    for each in findings:
        with releases.checking(f"{each.folder / 'findings.toml'}: {each.name}"):
            if each.name in causes:
                raise ValueError("it is listed twice")
            causes[each.name], statuses[each.name] = each.cause, each.status
    for each in findings:
        with releases.checking(f"{each.folder / 'findings.toml'}: {each.name}"):
            _check(each, {name: statuses[name] for name, cause in causes.items() if not cause})
    return findings


def entries_of_spec(spec: str) -> list[Entry]:
    """With those of the connectors that its own holds."""
    entries = factory.table().values()
    specs = {spec, *(child for each in entries if each.spec == spec for child in each.child_specs)}
    return [each for each in entries if each.spec in specs]


def _check(finding: DeploymentFinding, roots: Mapping[str, str | None]) -> None:
    """`roots` has the status of each finding that has no cause."""
    entries = factory.table().values()
    labels = [label for each in entries for label in each.configs]
    for name in finding.connector:
        _check_known("connector", name, [_ANY, *factory.table(), *labels, *table().connectors])
    options = [key for each in entries for key in each.options]
    for key in finding.needs:
        _check_known("key of needs", key, [*CHOICES, "fault", *options])
    if finding.cause and finding.cause not in roots:
        raise ValueError(f"its cause {finding.cause} is no finding, or has a cause itself")
    if finding.cause and finding.status == "open" and roots[finding.cause] != "open":
        raise ValueError(f"it would count as an open bug, but its cause {finding.cause} is none")
    if not finding.releases:
        raise ValueError("it has no release; `until` is the first one without it")


def _check_known(what: str, name: str, known: Iterable[str]) -> None:
    if name not in (known := dict.fromkeys(known)):
        raise ValueError(f"unknown {what} {name!r}; choose from: {', '.join(known)}")


def _values(deployment: Deployment, key: str) -> list[Any]:
    """The ways in which TOML can name what the deployment has for this key."""
    if key == "fault" and deployment.fault:
        call, _, how = deployment.fault
        return [call, f"{call} {how}"]
    if key == "model" and "sliding" in deployment.model:
        windows = (each for each in deployment.model.split(",") if each.startswith("sliding"))
        return [deployment.model, "sliding", *windows]
    if key in vars(deployment):
        values = [vars(deployment)[key]]
    elif key in deployment.options:
        values = [deployment.options[key]]
    else:
        values = [each.options[key][0] for each in factory.table().values() if key in each.options]
    return ["None" if each is None else json.loads(json.dumps(each)) for each in values]


def _is_listed(violation: Violation, components: Mapping[str, str]) -> bool:
    """One word, such as "worker" or "decode", stands for every component that has it."""
    component = components.get(violation.property)
    return component in (violation.component, *violation.component.split())
