"""Renders a folder of traces as pytest files: one for each spec, and their conftest.py."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gen.render import expectations, source_text
from gen.render.script import LOOP_TURNS, Script, script
from gen.render.subjects import Subject, named
from gen.render.templating import templates
from gen.rig import contract, steps
from gen.rig.journal import JUDGED_AT_REST
from gen.run.expectations import SUFFIX
from model.lang import loader
from model.lang.errors import UsageError, unknown
from model.lang.naming import identifier
from model.run import pool
from model.run.catalogue import Finding
from model.traces import itf, rerun
from model.traces.itf import Trace
from model.version import VERSION

_FROM_TRACES = "The comments describe the model of a release that has the finding."
_FROM_RULES = "The comments describe the model of a connector that breaks the rule."


@dataclass(frozen=True)
class Test:
    name: str
    summary: str
    script: Script
    finding: Finding | None = None
    expected: Mapping[str, object] = field(default_factory=dict)  # as gen.run.expectations reads it
    goals: Sequence[str] | None = None  # if it is a tour


def conftest() -> str:
    return templates().get_template("conftest.py.j2").render()


def render_files(
    stem: str,
    connector: str,
    releases: Sequence[str],
    tests: Sequence[Test],
    origin: str,
    header: Sequence[str] = (),
    unavoidable: Mapping[str, object] | None = None,
) -> dict[str, str]:
    """A file of tests, and beside it the file of what each release expects of them."""
    for test in tests:
        for call in (statement.call for statement in test.script.steps):
            if problem := steps.check(connector, call.step, call.arguments, call.keywords):
                raise UsageError(f"{stem}.py, {test.name}: {problem}")
    entries = {
        test.name: {"finding": test.finding and test.finding.name, **test.expected}
        for test in tests
    }
    header = [*header, f"What each release expects is in {stem}{SUFFIX}."]
    return {
        f"{stem}.py": _source(connector, tests, origin, header),
        stem + SUFFIX: expectations.dumps(connector, releases, unavoidable or {}, entries),
    }


def _source(connector: str, tests: Sequence[Test], origin: str, header: Sequence[str] = ()) -> str:
    filters = ("comment", "docstring", "literal", "statements")
    pages = templates(**{name: getattr(source_text, name) for name in filters})
    return pages.get_template("tests.py.j2").render(
        origin=origin,
        header=map(source_text.without_encoding, header),
        connector=connector,
        are_tours=any(test.goals is not None for test in tests),
        tests=tests,
        turns=LOOP_TURNS,
    )


def render(folder: Path, subjects: Sequence[Subject]) -> dict[str, str]:
    saved = [itf.read(path) for path in itf.saved_in(folder).values()]
    saved = [trace for trace in saved if not trace.variant]  # No real code behaves like those.
    saved.sort(key=lambda trace: (trace.spec, trace.id))
    parts = [
        functools.partial(_spec, named(name, subjects, folder), [*group])
        for name, group in itertools.groupby(saved, key=lambda trace: trace.spec)
    ]
    return render_each(parts, folder, "traces")


def render_each(
    parts: Sequence[Callable[[object], dict[str, str]]], folder: Path, what: str
) -> dict[str, str]:
    """The files of all the parts, which run in workers."""

    def killed(reason: str) -> dict[str, str]:
        raise UsageError(f"cannot replay the {what}: {reason}")

    files: dict[str, str] = {}
    for own in pool.run_tasks([pool.Task(each, killed) for each in parts], pool.default_size()):
        if twice := sorted(own.keys() & files.keys()):
            raise UsageError(f"{folder} has two files of {what} that would both be {twice[-1]}")
        files |= own
    return files


def _spec(subject: Subject, saved: Sequence[Trace], _: object) -> dict[str, str]:
    files = render_traces(f"test_{identifier(subject.source.name)}", subject, saved)
    findings, declared = subject.findings, subject.declared
    load = functools.cache(lambda items: loader.load(subject.source, dict(items)))
    for trace in saved:
        if subject.is_bundled and trace.saved_by != VERSION:
            continue  # Its spec is the one that came with that version.
        finding = findings.get(trace.finding or "")
        why: str | None = "its release or its scenario is gone"
        if declared.has(trace.release, trace.scenario):
            spec = load(frozenset(rerun.settings_of(trace, declared, finding).items()))
            why = rerun.why_stale(trace, spec, finding.window if finding else None)
        if why:
            advice = "delete it; `model.check --out` saves today's"
            raise UsageError(f"trace {trace.id} is stale, as {why}: {advice}")
    return files


def render_traces(
    stem: str,
    subject: Subject,
    saved: Sequence[Trace],
    origin: str = "`python -m gen` from the checker's traces",
) -> dict[str, str]:
    releases = subject.releases
    tests = [_test(subject, trace, subject.findings, releases) for trace in saved]
    if twice := [name for name, count in Counter(e.name for e in tests).items() if count > 1]:
        raise UsageError(f"{subject.source.name} has two traces that would both be {twice[0]}")
    has_rules = subject.is_bundled and subject.connector == contract.NAME
    header = [_FROM_RULES if has_rules else _FROM_TRACES]
    return render_files(stem, subject.connector, releases, tests, origin, header)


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
    if finding.status == "rule":  # The rig knows only the contract's rules.
        return Test(name, summary, body, finding if subject.is_bundled else None)
    # The catalogue may since have given a saved trace's property to another finding.
    listed_for_it = finding.breaks | (finding.also if trace.property in finding.also else {})
    breaks = {
        prop: (component, None if prop in JUDGED_AT_REST else body.broken_at.get(prop))
        for prop, component in listed_for_it.items()
        if prop in trace.broken()
    }
    if trace.property not in breaks:
        raise UsageError(
            f"trace {trace.id} breaks {trace.property}, which its finding does not list"
        )
    having = finding.releases
    if not having and finding.status != "fixed":  # As the checker reads it.
        having = {r: list(finding.breaks) for r in all_releases if r not in finding.not_applicable}
    # Where it breaks only properties that have no trace, its first trace has to show those.
    traced = set(having.get(trace.release or "", ())) if trace.id == finding.name else None
    releases = {
        r: props
        for r, props in having.items()
        if trace.property in props or (traced and traced.isdisjoint(props))
    }
    elsewhere = dict.fromkeys(having, f"it does not break {trace.property} there")
    for release in _changed_since(trace, finding, all_releases):
        releases.pop(release, None)
        elsewhere[release] = f"the finding has changed since {trace.release}, which its trace is of"
    skipped = {r: why for r, why in elsewhere.items() if r not in releases} | finding.not_applicable
    listed = {prop for props in releases.values() for prop in props} - breaks.keys()
    others = {
        p: component for p, component in (finding.breaks | finding.also).items() if p in listed
    }
    last = body.settle.numbers[0]
    have_tests = having.get(trace.release or "", ())  # Each shows in its own, if not in this one.
    in_settle = {
        r: {
            p: (finding.breaks[p], None if p in JUDGED_AT_REST else last)
            for p in props
            if p in breaks or p not in have_tests
        }
        for r, props in finding.in_settle.items()
        if r in releases and trace.release not in finding.in_settle  # Else it has their steps.
    }
    expected = {
        "breaks": breaks,
        "may_break": others,
        "shows_on": releases,
        "not_applicable": skipped,
        "in_settle": in_settle,
    }
    return Test(name, summary, body, finding, expected)


def _changed_since(trace: Trace, finding: Finding, releases: list[str]) -> list[str]:
    """For a trace that was saved on an earlier release, the later ones that break something else.

    The catalogue speaks for them only with the trace that the checker finds today.
    """
    if trace.release not in finding.releases or trace.release == (finding.release or releases[-1]):
        return []
    later = releases[releases.index(trace.release) + 1 :]
    then = set(finding.releases[trace.release])
    return [each for each in later if set(finding.releases.get(each, then)) != then]
