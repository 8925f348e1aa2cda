"""Runs a finding's saved reproduction, and judges whether it still shows."""

from collections.abc import Callable
from typing import Any

from gen.rig.journal import Violation
from gen.run.deployments import judging, replay
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.sample import Case
from gen.run.deployments.saved import TEST_FILE, Reproduction, read, test_name
from gen.run.deployments.subjects import Subject
from gen.run.findings import catalogue
from gen.run.record import Record
from gen.run.verdicts import Outcome, Verdict

TRIES = 3  # A connector's threads run freely, so one run may miss a race.


def as_case(saved: Reproduction, subject: Subject, name: str) -> Case:
    ordering = Ordering(f"{TEST_FILE}::{test_name(name)}", saved.steps)
    return Case(subject, ordering, saved.deployment, goes_on=False)


def cases(subject: Subject) -> dict[str, Case]:
    """By the name of the finding, whether the subject's release has that or not."""
    saved = {each.name: read(each) for each in catalogue() if each.reproduction.exists()}
    return {n: as_case(e, subject, n) for n, e in saved.items() if e.subject == subject.name}


def run(name: str, case: Case, new_cluster: Callable[[], Any]) -> tuple[Record, Verdict]:
    """On a release that has the finding, a case that never shows it looks fixed."""
    is_expected = any(each.name == name for each in case.subject.findings)
    for _ in range(TRIES):
        record = replay.run(case, new_cluster)
        verdict = judging.judge(case, record)
        if not is_expected or verdict.outcome.is_failure:
            return record, verdict
        if is_shown(name, case, record):
            return record, Verdict(Outcome.REPRODUCED, None, sorted({name, *verdict.findings}))
    if not record.is_complete:
        return record, Verdict(Outcome.ERROR, record.error or record.missed)
    detail = f"{name} looks fixed: {TRIES} runs of its test do not show it"
    return record, Verdict(Outcome.DISAGREES, detail, looks_fixed=True)


def is_shown(name: str, case: Case, record: Record) -> bool:
    return bool(shown(name, case, record))


def shown(name: str, case: Case, record: Record) -> list[Violation]:
    """The violations that this finding explains."""
    (finding,) = (each for each in catalogue() if each.name == name)
    return [v for v in record.all_violations if finding.explains(case.deployment, record, v)]
