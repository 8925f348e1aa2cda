"""The file that has the deployment and the steps which show a finding."""

import json
from dataclasses import dataclass
from typing import Any

from gen.rig.deployment import Deployment
from gen.run import releases
from gen.run.findings import DeploymentFinding
from gen.run.neighbours import schedules

FORMAT = 1
TEST_FILE = "test_deployment_findings.py"


@dataclass(frozen=True)
class Reproduction:
    subject: str
    deployment: Deployment
    steps: tuple[str, ...]

    def dumps(self) -> str:
        changes = self.deployment.changes
        document = {"format_version": FORMAT, "subject": self.subject, "deployment": changes}
        return json.dumps(document | {"steps": self.steps}, indent=1) + "\n"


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


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(each) for key, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
