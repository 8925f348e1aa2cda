"""The saved steps and deployment that show a finding, and the verdict on running them again."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gen.rig.deployment import Deployment
from gen.run import releases
from gen.run.deployments import judging, replay
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.sample import Case
from gen.run.deployments.subjects import Subject
from gen.run.findings import DeploymentFinding, catalogue
from gen.run.neighbours import schedules
from gen.run.record import Record
from gen.run.verdicts import Outcome, Verdict

FORMAT = 1
FILE = "test_deployment_findings.py"
TRIES = 3  # A connector's threads run freely, so one run may miss a race.


@dataclass(frozen=True)
class Reproduction:
    subject: str
    deployment: Deployment
    steps: tuple[str, ...]

    def dumps(self) -> str:
        changes = self.deployment.changes
        document = {"format_version": FORMAT, "subject": self.subject, "deployment": changes}
        return json.dumps(document | {"steps": self.steps}, indent=1) + "\n"

    def case(self, subject: Subject, name: str) -> Case:
        return Case(subject, Ordering(f"{FILE}::{test_name(name)}", self.steps), self.deployment)


def test_name(finding: str) -> str:
    return f"test_{finding.replace('-', '_')}"


def read(finding: DeploymentFinding) -> Reproduction:
    """Raises TableError if it is missing or damaged."""
    with releases.checking(finding.reproduction):
        try:
            saved = json.loads(finding.reproduction.read_text("utf-8-sig"))
            if saved["format_version"] != FORMAT:
                raise ValueError(f"it is not of format {FORMAT}")
            for step in saved["steps"]:
                schedules.parse(step)
            deployment = Deployment(**_with_tuples(saved["deployment"]))
            return Reproduction(saved["subject"], deployment, tuple(saved["steps"]))
        except (AssertionError, KeyError, SyntaxError, TypeError) as error:
            raise ValueError(f"it is no reproduction: {error!r}") from None


def cases(subject: Subject) -> dict[str, Case]:
    """By the name of the finding, whether the subject's release has that or not."""
    saved = {each.name: read(each) for each in catalogue() if each.reproduction.exists()}
    return {n: each.case(subject, n) for n, each in saved.items() if each.subject == subject.name}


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
    (finding,) = (each for each in catalogue() if each.name == name)
    return any(finding.explains(case.deployment, record, each) for each in record.all_violations)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(each) for key, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
