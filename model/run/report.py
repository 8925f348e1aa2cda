"""The text that `python -m model.check` prints: a table for each spec, then the traces."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from model.lang import loader
from model.lang.declarations import format_value, names
from model.lang.outcome import NO_DEADLOCK, FailedStep, Verdict
from model.run.plan import Engine
from model.run.results import Checked, Result, Run, exit_status
from model.traces.itf import Trace
from model.traces.story import WIDTH, as_text

_STATUSES = {"fixed": "fixed later: breaks"}
_OUTCOMES = {1: "NOT AS EXPECTED", 3: "NOT SHOWN"}


def report(everything: list[Checked], in_full: bool) -> str:
    """Unless `in_full`, a spec that went as expected gets one row and its first open bug."""
    shown = [each for each in everything if in_full or exit_status(each.results)]
    tables = ["\n".join(_table(checked)) for checked in shown]
    if not in_full:
        tables.insert(0, "\n".join(_overview(everything)))
    traces = [text for checked in everything for text in _traces(checked, in_full)]
    proofs = [text for checked in everything for text in _failed_proofs(checked)]
    hints = []
    if any(run.job.trace_id for checked in everything for run in checked.runs):
        hints.append(
            "python -m model.trace FINDING shows any finding."
            if loader.sources[everything[0].plan.spec].is_bundled
            else "--out DIR saves each finding's trace, and python -m model.trace FILE shows it."
        )
    if not in_full:
        hints.append("python -m model.check SPEC shows all of one spec, with each open bug.")
    if any(not trace.finding for checked in everything for trace in checked.traces):
        hints.append("--out DIR saves the new traces.")
    return "\n\n".join(filter(None, [*tables, *traces, *proofs, "\n".join(hints)]))


def _wrap(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent="  ")


def _aligned(rows: Sequence[Sequence[object]], *alignment: str) -> list[str]:
    text = tabulate(
        rows, tablefmt="plain", colalign=alignment, disable_numparse=True, preserve_whitespace=True
    )
    return text.splitlines()


def _overview(everything: list[Checked]) -> list[str]:
    header = ("spec", "open bugs", "other findings", "states", "time", "with those assumed away")
    rows: list[Sequence[object]] = [header]
    bugs: dict[str, str] = {}  # by finding
    for checked in everything:
        plan, runs = checked.plan, checked.runs
        found = {r.finding for r in checked.results if r.verdict is Verdict.VIOLATED}
        shown = [finding for finding in plan.findings if finding.name in found]
        own = {finding.name: finding.bug for finding in shown if finding.status == "open"}
        bugs |= own
        plain = (run for run in runs if not (run.job.finding or run.job.mutant))
        summary = "; ".join(dict.fromkeys(map(_summary, plain)))
        if status := exit_status(checked.results):
            summary = f"{_OUTCOMES[status]}: see below"
        title = f"{plan.spec.name} {plan.release or ''}"
        rows.append((title, len(set(own.values())), len(shown) - len(own), *_cost(runs), summary))
    count = len(set(bugs.values()))
    headline = f"{count} open bug{'' if count == 1 else 's'} found"
    headline += f", in {len(bugs)} findings" * (len(bugs) > count)
    if not any(run.job.finding for checked in everything for run in checked.runs):
        headline = "No known finding was checked"
    for status, outcome in _OUTCOMES.items():
        if specs := [c.plan.spec.name for c in everything if exit_status(c.results) == status]:
            headline += f". {outcome}: {', '.join(specs)}"
    table = _aligned(rows, "left", "right", "right", "right", "right", "left")
    tours = (line for each in everything for line in _tours(each, f"{each.plan.spec.name}: "))
    return [*_wrap(f"{headline}."), "", *table, *tours]


def _table(checked: Checked) -> list[str]:
    plan = checked.plan
    spec = checked.runs[0].job.spec if checked.runs else plan.spec
    assumed = [n for n, p in spec.parameters.items() if p.is_assumption and spec.values[n]]
    changed = [f"{name}={format_value(spec.values[name])}" for name in plan.settings]
    listings = {"Properties": spec.properties, "Assumptions": assumed, "Set": changed}
    lines = [plan.spec.name + (f", release {plan.release}" if plan.release else "")]
    lines += [line for k, v in listings.items() if v for line in _wrap(f"{k}: {', '.join(v)}")]
    rows = [("check", "states", "time", "result")]
    for run in checked.runs:
        is_older = run.job.release != plan.release and not run.job.variant
        title = run.job.title + (f" ({run.job.release})" if is_older else "")
        rows.append((title, *_cost([run]), _summary(run)))
    table = _aligned(rows, "left", "right", "right", "left")
    notes = [*_coverage(checked), *_assumptions(checked), *_tours(checked), *_gaps(checked)]
    return [*lines, "", *table, *notes, *_not_shown(checked)]


def _assumptions(checked: Checked) -> list[str]:
    """What the assumptions and the findings keep from being checked, and what is wrong there."""
    plan, runs = checked.plan, checked.runs
    owned = {name for each in plan.findings for name in each.assumptions(plan.spec)}
    scenarios = [run.job for run in runs if run.job.is_scenario]
    known = [f for run in runs for f in [run.job.finding, *run.job.other_findings] if f]
    listings = {
        "Assumed, with no finding": [n for job in scenarios for n in job.assumed if n not in owned],
        "Not applicable, so nothing was searched past their windows": [
            each.name
            for job in scenarios
            for each in plan.findings
            if job.release in each.not_applicable
            and (own := each.assumptions(job.spec))
            and {*own} <= {*job.assumed}
        ],
        "Wider than their windows, so the rest was searched with them off": [
            name for run in runs if run.fit and run.fit.excess for name in run.fit.assumptions
        ],
        "With no window, so their runs show nothing more of what they break": [
            each.name
            for each in known
            if each.status not in ("rule", "fixed")
            and not (each.window or each.assumptions(plan.spec))
        ],
    }
    lines = [f"{k}: {', '.join(dict.fromkeys(v))}" for k, v in listings.items() if v]
    lines += [f"ASSUMPTION {r.property}: {r.reason}" for r in checked.audit if r.is_new()]
    return [line for each in lines for line in _wrap(each)]


def _not_shown(checked: Checked) -> list[str]:
    unsure = [result for result in checked.results if result.verdict is Verdict.INCONCLUSIVE]
    lines = []
    for reason in dict.fromkeys(result.reason for result in unsure):
        alike = dict.fromkeys(result.property for result in unsure if result.reason == reason)
        lines += _wrap(f"NOT SHOWN ({reason}): {', '.join(alike)}")
    return lines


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


def _cost(runs: list[Run]) -> tuple[str, str]:
    """The states and the time that the runs took."""
    counts = [run.outcome.states for run in runs if run.outcome.states is not None]
    seconds = sum(run.seconds for run in runs)
    return f"{sum(counts):,}" if counts else "", f"{seconds:.1f} s"


def _summary(run: Run) -> str:
    def listing(label: str, results: Iterable[Result]) -> list[str]:
        properties = ", ".join(result.property for result in results)
        return [f"{label} {properties}"] if properties else []

    results, finding = run.results, run.job.finding
    if not results:
        return "nothing to check"
    if run.job.mutant:
        labels = {Verdict.HOLDS: "mutant", Verdict.VIOLATED: "MUTANT SURVIVES"}
        return f"{labels.get(results[0].verdict, 'INCONCLUSIVE')}: {results[0].reason}"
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
        return ["This engine does not check that each action fires and each witness is reached."]
    gaps = [f"{r.property}: {r.reason}" for r in checked.coverage if r.verdict is not Verdict.HOLDS]
    if not gaps:
        has_witnesses = bool(names(checked.plan.spec.witnesses))
        return [
            "Every action fires" + (", and every witness is reached." if has_witnesses else ".")
        ]
    is_failure = checked.plan.judges_coverage and any(map(Result.is_new, checked.coverage))
    return _wrap(f"{'NOT COVERED' if is_failure else 'Not covered by this run'}: {'; '.join(gaps)}")


def _traces(checked: Checked, in_full: bool) -> list[str]:
    """A trace for each new violation, each open finding, and each finding that --set exposes.

    Unless `in_full`, only the first of the findings has one: all would take many screens.
    """
    findings = {finding.name: finding for finding in checked.plan.findings}
    texts: dict[str, str] = {}
    for run in checked.runs:
        for trace in run.traces:
            finding = findings.get(trace.finding or "")
            broken = ", ".join(trace.broken())
            if not finding:
                heading = _wrap(f"NEW: {trace.id} breaks {broken} {_where(trace, checked)}")
            elif not in_full and (finding.status != "open" or findings.keys() & texts):
                continue
            elif not run.job.finding or (finding.status == "open" and not trace.variant):
                spec = "" if in_full else f"{trace.spec}: "
                heading = _wrap(f"{spec}{finding.name} ({finding.status}) breaks {broken}")
                heading += _wrap(finding.summary, "  ")
            else:
                continue
            texts.setdefault(trace.finding or trace.property, "\n".join([*heading, as_text(trace)]))
    return list(texts.values())


def _failed_proofs(checked: Checked) -> list[str]:
    """The first counterexample to induction of each property."""
    failures: list[tuple[Run, FailedStep, list[str]]] = []
    for run in checked.runs:
        shown = {prop for *_, properties in failures for prop in properties}
        failed = {p: j.failed_step for p, j in run.outcome.judgements.items() if p not in shown}
        for prop, step in failed.items():
            if step and (alike := [p for p, each in failed.items() if each == step])[0] == prop:
                failures.append((run, step, alike))
    return [_failed_proof(*each) for each in failures]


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
    heading = _wrap(f"NOT PROVED in {run.job.title}: {', '.join(properties)}")
    rows = [(label, "\n".join(items)) for label, items in parts.items() if items]
    return "\n".join([*heading, *(f"  {line}" for line in [*_aligned(rows), advice])])


def _where(trace: Trace, checked: Checked) -> str:
    """The options that show it again."""
    options = [f"--release {trace.release}"] if trace.release else []
    options += [f"--scenario {trace.scenario}"] if trace.scenario else []
    changed = checked.plan.spec.overrides(trace.config, trace.release, trace.scenario)
    options += [f"--set {name}={format_value(value)}" for name, value in changed.items()]
    return f"with {' '.join(options)}" if options else ""
