"""The workflows, and what must keep in step with each connector.toml."""

import importlib.util
import os
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from gen.run import workspace
from gen.run.releases import table


def test_the_workflow_has_what_mooncake_needs():
    text = (workspace.ROOT / "docs" / "workflows" / "review.yml").read_text()
    mooncake = table().connectors["mooncake"]
    project = tomllib.loads((workspace.ROOT / "pyproject.toml").read_text())["project"]
    assert {*mooncake.install} <= {*project["optional-dependencies"]["vllm"]}
    needed = ["kvspec[vllm]", *mooncake.libraries.values(), "- vllm/**"]
    assert [each for each in needed if each not in text] == []


@pytest.mark.parametrize("status", [0, 1, 3])
@pytest.mark.parametrize("name", ["review", "contract"])
def test_a_workflow_hands_the_status_to_a_job_that_3_skips(tmp_path, name, status):
    jobs = yaml.safe_load((workspace.ROOT / "docs/workflows" / f"{name}.yml").read_text())["jobs"]
    for folder in ("venv", ".venv"):
        (program := tmp_path / folder / "bin" / "kvspec").parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\ntest "$1" = gen || exit {status}\n')
        program.chmod(0o755)

    def run(step, **variables):
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables).returncode

    assert run(jobs["run"]["steps"][-1], GITHUB_OUTPUT="out", GITHUB_STEP_SUMMARY="summary") == 0
    assert (tmp_path / "out").read_text() == f"status={status}\n"
    assert "outputs.status != '3'" in jobs[name]["if"]
    assert bool(run(jobs[name]["steps"][0], STATUS=str(status))) == bool(status)


@pytest.mark.parametrize(
    "connector",
    [each for each in table().releases[table().newest].connectors if each.modules],
    ids=lambda c: c.name,
)
def test_a_connectors_modules_are_in_vllm(connector):
    root = Path(importlib.util.find_spec("vllm").origin).parents[1]
    paths = [root.joinpath(*name.split(".")) for name in connector.modules]
    assert all(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)
