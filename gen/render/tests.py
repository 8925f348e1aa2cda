"""Renders a folder of traces as pytest files: one for each spec, and their conftest.py."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gen.render import source_text
from gen.render.script import LOOP_TURNS, Script, script, script_of
from gen.render.subjects import Subject, named
from gen.render.templating import templates
from gen.rig import contract
from gen.rig.journal import JUDGED_AT_REST
from model.lang import loader
from model.lang.errors import UsageError, unknown
from model.lang.naming import identifier
from model.lang.narration import Call
from model.run.catalogue import Finding, read_findings
from model.traces import itf
from model.traces.itf import Step, Trace

_FROM_TRACES = "The comments tell what happens in the model, on a release that has the finding."
_FROM_RULES = "The comments tell what happens in the model, with a connector that breaks the rule."


@dataclass(frozen=True)
class Test:
    name: str
    summary: str
    script: Script
    finding: Finding | None = None
    breaks: dict[str, tuple[str, int | None]] = field(default_factory=dict)  # component and step
    may_break: dict[str, str] = field(default_factory=dict)  # at any step, in this component
    releases: dict[str, list[str]] = field(default_factory=dict)
    not_applicable: dict[str, str] = field(default_factory=dict)
    goals: Sequence[str] = ()  # of a tour


def conftest() -> str:
    return templates().get_template("conftest.py.j2").render()


def render_file(
    spec: str,
    releases: Sequence[str],
    tests: Sequence[Test],
    header: Sequence[str] = (),
    unavoidable: Mapping[str, object] | None = None,
    origin: str = "`python -m gen` from the checker's tours",
) -> str:
    """With `unavoidable`, the tests are tours: it goes in their marker."""
    filters = ("argument", "call", "comment", "docstring", "entry", "literal")
    pages = templates(**{name: getattr(source_text, name) for name in filters})
    return pages.get_template("tests.py.j2").render(
        origin=origin,
        header=map(source_text.without_encoding, header),
        spec=spec,
        releases=releases,
        unavoidable=unavoidable,
        tests=tests,
        turns=LOOP_TURNS,
    )


def render_test(spec: str, name: str, summary: str, calls: Sequence[Call]) -> str:
    """A file with one ordinary test, which makes these calls and settles."""
    steps = [Step(action=None, calls=[call], state={}) for call in calls]
    test = Test(f"test_{identifier(name)}", summary, script_of(f"test {name}", steps))
    releases = list(loader.load(loader.find(spec)).releases)
    return render_file(spec, releases, [test], origin="kvspec from steps that it took")


def render(folder: Path, subjects: Sequence[Subject]) -> dict[str, str]:
    saved = [itf.read(path) for path in itf.saved_in(folder).values()]
    saved = [trace for trace in saved if not trace.variant]  # No real code behaves like those.
    saved.sort(key=lambda trace: (trace.spec, trace.id))
    files = {}
    for name, group in itertools.groupby(saved, key=lambda trace: trace.spec):
        subject = named(name, subjects, folder)
        files[f"test_{identifier(name)}.py"] = render_traces(subject, list(group))
    return files


def render_traces(
    subject: Subject,
    saved: Sequence[Trace],
    origin: str = "`python -m gen` from the checker's traces",
) -> str:
    findings = {each.name: each for each in read_findings(subject.source)}
    releases = subject.releases(loader.load(subject.source))
    tests = [_test(subject, trace, findings, releases) for trace in saved]
    if twice := [a.name for a, b in itertools.combinations(tests, 2) if a.name == b.name]:
        raise UsageError(f"{subject.source.name} has two traces that would both be {twice[0]}")
    has_rules = subject.is_bundled and subject.connector == contract.NAME
    header = [_FROM_RULES if has_rules else _FROM_TRACES]
    return render_file(subject.connector, releases, tests, header, origin=origin)


def _test(
    subject: Subject, trace: Trace, findings: dict[str, Finding], all_releases: list[str]
) -> Test:
    name = f"test_{identifier(trace.id)}"
    if trace.finding is None:
        summary = f"In the model this breaks {', '.join(trace.broken())}."
        return Test(name, summary, script(trace, None))
    if trace.finding not in findings:
        raise UsageError(f"trace {trace.id}: {unknown('finding', trace.finding, findings)}")
    finding = findings[trace.finding]
    summary, window = finding.summary, finding.window
    if window and not subject.can_confirm(window):
        summary, window = f"{summary} The rig has no window {window} to confirm.", None
    body = script(trace, window)
    if finding.status == "rule" and not subject.is_bundled:  # The rig knows only the contract's.
        return Test(name, summary, body)
    breaks = {
        prop: (component, None if prop in JUDGED_AT_REST else body.broken_at.get(prop))
        for prop, component in finding.breaks.items()
        if prop in trace.broken()
    }
    if trace.property not in breaks:
        raise UsageError(
            f"trace {trace.id} breaks {trace.property}, which its finding does not list"
        )
    having = finding.releases
    if not having and finding.status not in ("rule", "fixed"):  # As the checker reads it.
        having = {r: list(finding.breaks) for r in all_releases if r not in finding.not_applicable}
    # Where it breaks only properties that have no trace, its first trace has to show those.
    traced = set(having.get(trace.release or "", ())) if trace.id == finding.name else None
    releases = {
        r: props
        for r, props in having.items()
        if trace.property in props or (traced and traced.isdisjoint(props))
    }
    elsewhere = dict.fromkeys(having, f"it does not break {trace.property} there")
    skipped = {r: why for r, why in elsewhere.items() if r not in releases} | finding.not_applicable
    listed = {prop for props in releases.values() for prop in props} - breaks.keys()
    others = {
        p: component for p, component in (finding.breaks | finding.also).items() if p in listed
    }
    return Test(name, summary, body, finding, breaks, others, releases, skipped)
