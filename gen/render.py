"""Renders a folder of traces as pytest files: one for each spec, and their conftest.py."""

import itertools
import json
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from gen.rig.journal import JUDGED_AT_REST
from gen.script import LOOP_TURNS, Script, script
from gen.templating import templates
from model import loader, traces
from model.catalogue import Finding, read_findings
from model.declarations import Value
from model.errors import UsageError, unknown
from model.narration import Call
from model.traces import Trace

WIDTH = 100


@dataclass(frozen=True)
class _Test:
    name: str
    summary: str
    trace: Trace
    finding: Finding | None
    script: Script
    breaks: dict[str, tuple[str, int | None]]  # property: component and step
    may_break: dict[str, str] = field(default_factory=dict)  # at any step, in this component
    releases: dict[str, list[str]] = field(default_factory=dict)
    not_applicable: dict[str, str] = field(default_factory=dict)


def render(folder: Path) -> dict[str, str]:
    saved = [traces.read(path) for path in traces.saved_in(folder).values()]
    saved = [trace for trace in saved if not trace.variant]  # No real code behaves like those.
    if not saved:
        raise UsageError(f"{folder} has no *{traces.SUFFIX} files; `model.check --out` writes them")
    pages = templates(
        literal=_literal, entry=_entry, call=_call, comment=_comment, docstring=_docstring
    )
    files = {"conftest.py": pages.get_template("conftest.py.j2").render()}
    saved.sort(key=lambda trace: (trace.spec, trace.id))
    for name, group in itertools.groupby(saved, key=lambda trace: trace.spec):
        if name not in (sources := {each.name: each for each in loader.bundled()}):
            raise UsageError(f"only bundled specs have a rig: {unknown('spec', name, sources)}")
        source = sources[name]
        findings = {each.name: each for each in read_findings(source.folder)}
        tests = [_test(trace, findings) for trace in group]
        if twice := [a.trace.id for a, b in itertools.combinations(tests, 2) if a.name == b.name]:
            raise UsageError(f"{folder} has two traces that would both be the test of {twice[0]}")
        files[f"test_{_identifier(name)}.py"] = pages.get_template("tests.py.j2").render(
            spec=name, releases=list(loader.load(source).releases), tests=tests, turns=LOOP_TURNS
        )
    return files


def _test(trace: Trace, findings: dict[str, Finding]) -> _Test:
    name = f"test_{_identifier(trace.id)}"
    if trace.finding is None:
        summary = f"In the model this breaks {', '.join(trace.broken())}."
        return _Test(name, summary, trace, None, script(trace, None), {})
    if trace.finding not in findings:
        raise UsageError(f"trace {trace.id}: {unknown('finding', trace.finding, findings)}")
    finding = findings[trace.finding]
    body = script(trace, finding.window)
    breaks = {
        prop: (component, None if prop in JUDGED_AT_REST else body.broken_at.get(prop))
        for prop, component in finding.breaks.items()
        if prop in trace.broken()
    }
    if trace.property not in breaks:
        raise UsageError(
            f"trace {trace.id} breaks {trace.property}, which its finding does not list"
        )
    releases = {r: props for r, props in finding.releases.items() if trace.property in props}
    elsewhere = dict.fromkeys(finding.releases, f"it does not break {trace.property} there")
    skipped = {r: why for r, why in elsewhere.items() if r not in releases} | finding.not_applicable
    listed = {prop for props in releases.values() for prop in props} - breaks.keys()
    others = {
        p: component for p, component in (finding.breaks | finding.also).items() if p in listed
    }
    return _Test(name, finding.summary, trace, finding, body, breaks, others, releases, skipped)


def _identifier(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return re.sub(r"[^a-z0-9]+", "_", words.lower())


def _literal(value: Value | list[str] | tuple[str, int | None] | None) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _entry(key: str, value: str | list[str] | tuple[str, int | None]) -> str:
    """An item of a marker's dict. A long text is split over lines."""
    head, inside = f"{' ' * 8}{_literal(key)}: ", " " * 12
    line = f"{head}{_literal(value)},"
    if len(line) <= WIDTH or not isinstance(value, str):
        return line
    parts = textwrap.wrap(value, WIDTH - len(inside) - 8, drop_whitespace=False)
    return "\n".join([f"{head}(", *(inside + _literal(part) for part in parts), f"{' ' * 8}),"])


def _call(call: Call) -> str:
    named = (f"{name}={_literal(value)}" for name, value in call.keywords.items())
    return f"cluster.{call.step}({', '.join([*map(_literal, call.arguments), *named])})"


def _printable(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _comment(texts: list[str], indent: int) -> list[str]:
    return textwrap.wrap(_printable("; ".join(texts)), WIDTH - indent - len("# "))


def _docstring(text: str) -> str:
    escaped = _printable(text).replace("\\", "\\\\").replace('"', '\\"')
    lines = textwrap.wrap(
        escaped, WIDTH - len('    """"""'), break_long_words=False, break_on_hyphens=False
    )
    return '"""' + "\n    ".join(lines) + ('\n    """' if len(lines) > 1 else '"""')
