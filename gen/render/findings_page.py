"""Renders docs/findings.md from the catalogue and the saved traces."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gen.render.templating import templates
from gen.run import findings, served
from gen.run.deployments.saved import read
from gen.run.findings import DeploymentFinding
from model.lang import loader
from model.lang.naming import identifier
from model.run.catalogue import Finding, Variant, bundled_findings
from model.traces import itf, story
from model.traces.itf import Trace

_AnyFinding = Finding | DeploymentFinding


@dataclass(frozen=True)
class _Variant:
    name: str
    summary: str
    effects: dict[str, list[str]]  # "Fixes", and so on: properties
    traces: list[Trace]  # of what it breaks that the finding does not


@dataclass(frozen=True)
class _Entry:
    finding: Finding
    releases: dict[str, list[str]]  # what happens: the releases where it does
    traces: list[Trace]
    variants: list[_Variant]
    test: str  # of its first trace
    not_served: str | None  # why real servers cannot run that


def render_page(folder: Path, files: Mapping[str, str]) -> str:
    """`files` are the generated tests, by name."""
    saved = [itf.read(path) for path in itf.saved_in(folder).values()]
    catalogue = [each for each in bundled_findings() if each.status != "rule"]
    specs = {}
    for name in dict.fromkeys(finding.spec for finding in catalogue):
        releases = list(loader.load(loader.find(name)).releases)
        tests = files.get(f"test_{identifier(name)}.py", "")
        specs[name] = [_entry(e, releases, saved, tests) for e in catalogue if e.spec == name]
    pages = templates(as_text=story.as_text, code=_code, cell=_cell)
    deployed = [(each, read(each)) for each in findings.catalogue()]
    bugs = _by_cause([*catalogue, *findings.catalogue()])
    return pages.get_template("findings.md.j2").render(specs=specs, deployed=deployed, bugs=bugs)


def _by_cause(catalogue: list[_AnyFinding]) -> list[list[_AnyFinding]]:
    """Each bug's findings, with the one that the others name first."""
    bugs: dict[str, list[_AnyFinding]] = {}
    for finding in sorted(catalogue, key=lambda each: each.cause is not None):
        bugs.setdefault(finding.bug, []).append(finding)
    return list(bugs.values())


def _entry(finding: Finding, releases: list[str], saved: list[Trace], tests: str) -> _Entry:
    alike: dict[str, list[str]] = {}
    for release in releases:
        alike.setdefault(_on_release(finding, release), []).append(release)
    own = [trace for trace in saved if trace.finding == finding.name]
    before = finding.breaks_on(finding.release or next(reversed(releases), None))
    variants = [_variant(each, before, own) for each in finding.variant]
    test = f"test_{identifier(finding.name)}"
    source = re.search(rf"(?s)def {test}\(.*?(\n\n\n|$)", tests)
    why = served.why_not(finding.spec, source[0] if source else "")
    if not (why or (source and releases[-1] in finding.releases)):
        why = "it has no test on the newest release"
    return _Entry(finding, alike, [each for each in own if not each.variant], variants, test, why)


def _on_release(finding: Finding, release: str) -> str:
    if release in finding.not_applicable:
        return f"not applicable: {finding.not_applicable[release]}"
    return f"breaks {_code(finding.releases[release])}" if release in finding.releases else "passes"


def _variant(variant: Variant, before: list[str], saved: list[Trace]) -> _Variant:
    new = [prop for prop in variant.breaks if prop not in before]
    effects = {
        "Fixes": [prop for prop in before if prop not in variant.breaks],
        "Still breaks": [prop for prop in before if prop in variant.breaks],
        "Newly breaks": new,
    }
    shown = [t for t in saved if t.variant == variant.name and set(t.broken()) & set(new)]
    return _Variant(variant.name, variant.summary, {k: v for k, v in effects.items() if v}, shown)


def _code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
