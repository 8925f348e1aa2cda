"""Sums up the runs under deployments, from notes that travel in pytest's reports."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import pytest
from tabulate import tabulate

from gen.run.deployments import replay
from gen.run.deployments.sample import Case, Sample
from gen.run.record import Record
from gen.run.verdicts import Outcome, Verdict

_KEY = "kvspec_deployment"
_HEADERS = ("", "runs", "deployments", "no load", "refused", "pairs", "faults struck", "preempting")


@dataclass(frozen=True)
class _Run:
    subject: str
    pairs: int  # that the subject supports
    choices: list[str]  # none if it is outside the cover
    label: str  # of the deployment, without its fault
    model: str
    is_clean: bool  # It broke no property.
    is_first: bool  # It is the subject's nearest to the defaults.
    must_load: bool
    has_loaded: bool
    has_preempted: bool
    has_struck: bool | None  # None if it has no fault
    refusal: str | None
    may_refuse: bool
    never_tried: list[str]  # the choices that the subject refuses
    doubts: list[str]


def note(whole: Sample, case: Case, record: Record, verdict: Verdict) -> tuple[str, object]:
    """A user property of the case's test."""
    deployment, space = case.deployment, whole.space
    values = space.values_of(deployment)
    is_in_cover = all(values[name] in each for name, each in space.choices.items())
    is_refused = (record.missed or "").startswith(replay.REFUSED)
    run = _Run(
        case.subject.name,
        whole.pairs,
        [f"{name}={value}" for name, value in values.items() if is_in_cover and not is_refused],
        space.build(values).label,
        deployment.model,
        not record.violations,
        deployment == whole.cases[0].deployment,
        case.must_load and not deployment.fault,
        record.loads > 0,
        record.preemptions > 0,
        record.has_struck if deployment.fault else None,
        record.missed if is_refused else None,
        case.subject.may_refuse,
        [f"{name}={value!r} ({why})" for (name, value), why in case.subject.refused.items()],
        record.doubts if verdict.outcome is Outcome.NOT_RUN else [],
    )
    return _KEY, asdict(run)


class Tally:
    """A pytest plugin."""

    def __init__(self) -> None:
        self._runs: dict[str, list[_Run]] = defaultdict(list)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        noted: Any = dict(report.user_properties).get(_KEY)
        if noted and report.when == "call":
            self._runs[noted["subject"]].append(_Run(**noted))

    def not_shown(self) -> Iterator[str]:
        for name, runs in self._runs.items():
            if any(each.must_load for each in runs) and all(each.refusal for each in runs):
                yield f"{name} refused every deployment"
            elif _never_load(runs):
                yield f"{name} loaded no KV under any deployment"
            elif kinds := [kind for kind, own in _by_kind(runs).items() if _never_load(own)]:
                yield f"{name} loaded no KV with {' or '.join(kinds)}"
            elif any(each.refusal and not each.may_refuse for each in runs):
                yield f"{name} refused a deployment that it is listed as supporting"
            yield from sorted({f"{name}: {doubt}" for each in runs for doubt in each.doubts})

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._runs:
            return
        terminalreporter.section("deployments")
        rows = [(name, *_figures(runs)) for name, runs in self._runs.items()]
        terminalreporter.write_line(tabulate(rows, _HEADERS, "plain", disable_numparse=True))
        for name, runs in self._runs.items():
            for choice in runs[0].never_tried:
                terminalreporter.write_line(f"{name} refuses {choice}")
            for refusal in sorted({each.refusal for each in runs if each.refusal})[:3]:
                terminalreporter.write_line(f"{name} {refusal}")


def _by_kind(runs: list[_Run]) -> dict[str, list[_Run]]:
    """One deployment may have nothing to load, but not the defaults, nor several of one model."""
    kinds = {"the defaults": [each for each in runs if each.is_first]}
    for model in dict.fromkeys(each.model for each in runs):
        own = [each for each in runs if each.model == model]
        if len({each.label for each in own if each.must_load}) > 1:
            kinds[f"the model {model}"] = own
    return kinds


def _never_load(runs: list[_Run]) -> bool:
    """A run that broke something says so itself."""
    tried = [each for each in runs if each.must_load and not each.refusal]
    return any(each.is_clean for each in tried) and not any(each.has_loaded for each in runs)


def _figures(runs: list[_Run]) -> tuple[object, ...]:
    labels = {each.label for each in runs}
    started = {each.label for each in runs if not each.refusal}
    loaded = {each.label for each in runs if each.has_loaded}
    pairs = {pair for each in runs for pair in itertools.combinations(each.choices, 2)}
    faults = [each.has_struck for each in runs if each.has_struck is not None]
    return (
        len(runs),
        len(labels),
        len(started - loaded),
        len(labels - started),
        f"{len(pairs)} of {runs[0].pairs}",
        f"{sum(faults)} of {len(faults)}",
        sum(each.has_preempted for each in runs),
    )
