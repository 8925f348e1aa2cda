"""The text that `python -m model.check` prints: a table for each spec, then the traces."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Iterable

from model.lang import loader
from model.lang.declarations import names, spell
from model.lang.outcome import NO_DEADLOCK, FailedStep, Verdict
from model.run.plan import Engine
from model.run.results import Checked, Result, Run, exit_status
from model.traces.itf import Trace
from model.traces.story import WIDTH, as_text

Row = tuple[str, str, str, str]
_STATUSES = {"fixed": "fixed later: breaks"}


def report(everything: list[Checked], in_full: bool) -> str:
    """Unless `in_full`, a spec that went as expected is one row, to keep it short."""
    shown = [each for each in everything if in_full or exit_status(each.results)]
    tables = ["\n".join(_table(checked)) for checked in shown]
    if not in_full:
        tables.insert(0, "\n".join(_overview(everything)))
    # The known traces of every spec would be several screens.
    stories = [
        story
        for checked in everything
        for story in _stories(checked, only_new=not in_full and checked is not everything[0])
    ]
    stories += [story for checked in everything for story in _failed_proofs(checked)]
    hints = []
    if any(run.job.trace_id for checked in everything for run in checked.runs):
        hints.append(
            "python -m model.trace FINDING tells any finding."
            if loader.sources[everything[0].plan.spec].is_bundled
            else "--out DIR saves each finding's trace, and python -m model.trace FILE tells it."
        )
    if not in_full:
        hints.append("python -m model.check SPEC shows all of one spec.")
    if any(not trace.finding for checked in everything for trace in checked.traces):
        hints.append("--out DIR saves the new traces.")
    return "\n\n".join(filter(None, [*tables, *stories, "\n".join(hints)]))


def _wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent="  ")


def _overview(everything: list[Checked]) -> list[str]:
    rows = [("spec", "states", "time", "under its assumptions; known findings")]
    for checked in everything:
        plan, runs = checked.plan, checked.runs
        summary = "NOT AS EXPECTED: see below"
        if not exit_status(checked.results):
            findings = {run.job.finding.name: run.job.finding for run in runs if run.job.finding}
            counts = Counter(finding.status for finding in findings.values())
            parts = dict.fromkeys(_summary(run) for run in runs if not run.job.finding)
            others = len(findings) - counts["open"]
            known = f"{counts['open']} open, {others} more" if findings else "none"
            summary = "; ".join([*parts, known])
        rows.append((*_row(f"{plan.spec.name} {plan.release or ''}", runs)[:3], summary))
    tours = (line for each in everything for line in _tours(each, f"{each.plan.spec.name}: "))
    return [*_aligned(rows), *tours]


def _table(checked: Checked) -> list[str]:
    plan, spec = checked.plan, checked.runs[0].job.spec
    assumed = [n for n, p in spec.parameters.items() if p.is_assumption and spec.values[n]]
    changed = [f"{name}={spell(spec.values[name])}" for name in plan.settings]
    listings = {"Properties": spec.properties, "Assumptions": assumed, "Set": changed}
    lines = [plan.spec.name + (f", release {plan.release}" if plan.release else "")]
    lines += [line for k, v in listings.items() if v for line in _wrap(f"{k}: {', '.join(v)}")]
    rows = [("check", "states", "time", "result")]
    for run in checked.runs:
        is_older = run.job.release != plan.release and not run.job.variant
        rows.append(_row(run.job.title + (f" ({run.job.release})" if is_older else ""), [run]))
    return [*lines, "", *_aligned(rows), *_coverage(checked), *_tours(checked), *_gaps(checked)]


def _aligned(rows: list[Row]) -> list[str]:
    name, count, time = (max(len(row[i]) for row in rows) for i in range(3))
    return [f"{a:<{name}}  {b:>{count}}  {c:>{time}}  {d}" for a, b, c, d in rows]


def _tours(checked: Checked, label: str = "") -> list[str]:
    if not (found := checked.tour_coverage):
        return []
    events, actions, branches = (
        f"{found.covered[kind]:,} of {count:,}" for kind, count in found.reachable.items()
    )
    return _wrap(
        f"{label}{found.tours} tours of {found.steps:,} steps cover, of what is reachable, "
        f"{actions} actions, {branches} branches and {events} events in their phases."
    )


def _gaps(checked: Checked) -> list[str]:
    """What the tours leave out."""
    if not (found := checked.tour_coverage):
        return []
    lines = []
    untoured = [run.job.title for run in checked.runs if run.job.is_scenario and not run.toured]
    for label, items in {
        "Not toured": untoured,
        "Only beyond a broken property": found.missed,
        "Branches that no scenario takes": [
            f"{file}:{', '.join(arm.removeprefix(f'{file}:') for arm in arms)}"
            for file, arms in itertools.groupby(found.unreached, lambda a: a.rpartition(":")[0])
        ],
    }.items():
        lines += _wrap(f"{label}: {'; '.join(items)}") if items else []
    return lines


def _row(title: str, runs: list[Run]) -> Row:
    counts = [run.outcome.states for run in runs if run.outcome.states is not None]
    seconds = sum(run.seconds for run in runs)
    return title, f"{sum(counts):,}" if counts else "", f"{seconds:.1f} s", _summary(runs[0])


def _summary(run: Run) -> str:
    def listing(label: str, results: Iterable[Result]) -> list[str]:
        properties = ", ".join(result.property for result in results)
        return [f"{label} {properties}"] if properties else []

    results, finding = run.results, run.job.finding
    if not results:
        return "nothing to check"
    known = "known: breaks"
    if finding and not run.job.variant:
        known = _STATUSES.get(finding.status, f"{finding.status}: breaks")
    parts = listing("NEW: breaks", filter(Result.is_new, results))
    parts += listing("NO LONGER breaks", filter(Result.has_vanished, results))
    parts += listing(known, (r for r in results if r.finding and r.verdict is Verdict.VIOLATED))
    parts += listing("proved:", (r for r in results if r.verdict is Verdict.PROVED))
    unsure = [result for result in results if result.verdict is Verdict.INCONCLUSIVE]
    for reason in dict.fromkeys(result.reason for result in unsure):
        alike = [result for result in unsure if result.reason == reason]
        label = f"INCONCLUSIVE ({reason})"
        parts += [label] if len(alike) == len(results) else listing(f"{label}:", alike)
    holding = sum(r.verdict is Verdict.HOLDS and r.property != NO_DEADLOCK for r in results)
    if parts:
        return "; ".join(parts)
    return {0: "no deadlock", 1: "holds"}.get(holding, f"all {holding} properties hold")


def _coverage(checked: Checked) -> list[str]:
    if all(run.job.engine is not Engine.EXPLORE for run in checked.runs):
        return ["This engine checks invariants only: not liveness, deadlock or coverage."]
    gaps = [f"{r.property}: {r.reason}" for r in checked.coverage if r.verdict is not Verdict.HOLDS]
    if not gaps:
        has_witnesses = bool(names(checked.plan.spec.witnesses))
        return [
            "Every action fires" + (", and every witness is reached." if has_witnesses else ".")
        ]
    is_failure = checked.plan.judges_coverage and any(map(Result.is_new, checked.coverage))
    return _wrap(f"{'NOT COVERED' if is_failure else 'Not covered by this run'}: {'; '.join(gaps)}")


def _stories(checked: Checked, only_new: bool) -> list[str]:
    """One trace for each new violation, each open finding, and each finding that --set exposes."""
    findings = {finding.name: finding for finding in checked.plan.findings}
    stories: dict[str, str] = {}
    for run in checked.runs:
        for trace in run.traces:
            finding = findings.get(trace.finding or "")
            broken = ", ".join(trace.broken())
            if not finding:
                heading = _wrap(f"NEW: {trace.id} breaks {broken} {_where(trace, checked)}")
            elif only_new:
                continue
            elif not run.job.finding or (finding.status == "open" and not trace.variant):
                heading = [f"{finding.name} ({finding.status}) breaks {broken}"]
                heading += _wrap(finding.summary, "  ")
            else:
                continue
            stories.setdefault(
                trace.finding or trace.property, "\n".join([*heading, as_text(trace)])
            )
    return list(stories.values())


def _failed_proofs(checked: Checked) -> list[str]:
    """The first counterexample to induction of each property."""
    stories: list[tuple[Run, FailedStep, list[str]]] = []
    for run in checked.runs:
        told = {prop for *_, properties in stories for prop in properties}
        failed = {p: j.failed_step for p, j in run.outcome.judgements.items() if p not in told}
        for prop, step in failed.items():
            if step and (alike := [p for p, each in failed.items() if each == step])[0] == prop:
                stories.append((run, step, alike))
    return [_failed_proof(*story) for story in stories]


def _failed_proof(run: Run, step: FailedStep, properties: list[str]) -> str:
    advice = (
        "That state is reachable: --engine explore shows the way there."
        if step.is_reachable
        else "If that state is unreachable, state a @lemma that rules it out."
    )
    parts = {
        "from": step.before or ["any state"],
        "step": [step.action, *step.sentences],
        "to": step.after,
    }
    lines = _wrap(f"NOT PROVED in {run.job.title}: {', '.join(properties)}")
    for label, items in parts.items():
        lines += [f"  {'' if i else label:<6}{item}" for i, item in enumerate(items)]
    return "\n".join([*lines, f"  {advice}"])


def _where(trace: Trace, checked: Checked) -> str:
    """The options that show it again."""
    spec = checked.plan.spec
    usual = {name: parameter.default for name, parameter in spec.parameters.items()}
    options = []
    if trace.release:
        usual |= spec.releases[trace.release]
        options.append(f"--release {trace.release}")
    if trace.scenario:
        usual |= spec.scenarios[trace.scenario].settings
        options.append(f"--scenario {trace.scenario}")
    options += [f"--set {n}={spell(v)}" for n, v in trace.config.items() if usual.get(n) != v]
    return f"with {' '.join(options)}" if options else ""
