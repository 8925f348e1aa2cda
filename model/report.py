"""The text that `python -m model.check` prints: a table, then the traces."""

import textwrap
from collections.abc import Iterable

from model.declarations import names, spell
from model.outcome import NO_DEADLOCK, Verdict
from model.results import Checked, Result, Run
from model.story import WIDTH, tell
from model.traces import Trace


def report(checked: Checked) -> str:
    plan = checked.plan
    spec = plan.spec
    assumed = [
        name
        for name, parameter in spec.parameters.items()
        if parameter.is_assumption and spec.values[name]
    ]
    lines = [spec.name + (f", release {plan.release}" if plan.release else "")]
    for label, listed in (("Properties", spec.properties), ("Assumptions", assumed)):
        if listed:
            lines += textwrap.wrap(f"{label}: {', '.join(listed)}", WIDTH, subsequent_indent="  ")
    lines += ["", *_table(checked.runs), *_coverage(checked)]
    statuses = {finding.name: finding.status for finding in plan.findings}
    shown: set[str] = set()
    others = []
    for trace in checked.traces:
        if (key := trace.finding or trace.property) in shown or (trace.finding and trace.variant):
            continue
        shown.add(key)
        if trace.id == trace.finding and statuses[trace.finding] != "open":
            others.append(trace.id)
        else:
            lines += ["", _heading(trace, statuses.get(key)), tell(trace)]
    if others:
        lines += ["", f"For the others: python -m model.trace {others[0]}"]
    return "\n".join(lines)


def _table(runs: list[Run]) -> list[str]:
    rows = [("check", "states", "time", "result")]
    for run in runs:
        states = "" if run.outcome.states is None else f"{run.outcome.states:,}"
        is_older = run.job.release != runs[0].job.release and not run.job.variant
        title = run.job.title + (f" ({run.job.release})" if is_older else "")
        rows.append((title, states, f"{run.seconds:.1f} s", _summary(run)))
    name, count, time = (max(len(row[i]) for row in rows) for i in range(3))
    return [f"{a:<{name}}  {b:>{count}}  {c:>{time}}  {d}" for a, b, c, d in rows]


def _summary(run: Run) -> str:
    def listing(label: str, results: Iterable[Result]) -> list[str]:
        properties = ", ".join(result.property for result in results)
        return [f"{label} {properties}"] if properties else []

    results, finding = run.results, run.job.finding
    violated = [result for result in results if result.verdict is Verdict.VIOLATED]
    parts = listing("NEW: breaks", filter(Result.is_new, results))
    parts += listing("NO LONGER breaks", filter(Result.has_vanished, results))
    parts += listing(
        f"{finding.status if finding and not run.job.variant else 'known'}:",
        (r for r in violated if r.finding),
    )
    parts += listing("proved:", (r for r in results if r.verdict is Verdict.PROVED))
    unsure = [result for result in results if result.verdict is Verdict.INCONCLUSIVE]
    for reason in dict.fromkeys(result.reason for result in unsure):
        alike = [result for result in unsure if result.reason == reason]
        label = f"INCONCLUSIVE ({reason})"
        parts += [label] if len(alike) == len(results) else listing(f"{label}:", alike)
    holding = [r for r in results if r.verdict is Verdict.HOLDS and r.property != NO_DEADLOCK]
    if not results:
        return "nothing to check"
    if not parts:
        return {0: "no deadlock", 1: "holds"}.get(len(holding), f"all {len(holding)} hold")
    return "; ".join(parts)


def _coverage(checked: Checked) -> list[str]:
    gaps = [f"{r.property} {r.reason}" for r in checked.coverage if r.verdict is not Verdict.HOLDS]
    if not checked.coverage:
        return ["This engine checks invariants only: not liveness, deadlock or coverage."]
    if not gaps:
        count = len(names(checked.plan.spec.witnesses))
        return [
            "Every action fires" + (f", and all {count} witnesses are reached." if count else ".")
        ]
    is_failure = checked.plan.judges_coverage and any(map(Result.is_new, checked.coverage))
    label = "NOT COVERED" if is_failure else "Not covered by this run"
    return textwrap.wrap(f"{label}: {'; '.join(gaps)}", WIDTH, subsequent_indent="  ")


def _heading(trace: Trace, status: str | None) -> str:
    if trace.finding:
        return f"{trace.finding} ({status}) breaks {', '.join(trace.broken())}"
    settings = " ".join(f"{name}={spell(value)}" for name, value in trace.config.items())
    where = f"scenario {trace.scenario}" if trace.scenario else settings
    return f"NEW: {trace.id} breaks {', '.join(trace.broken())}" + (f" ({where})" if where else "")
