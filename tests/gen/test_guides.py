"""Follows docs/add-a-connector.md and docs/add-a-mechanism.md, in a copy of the project."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from gen.run.workspace import ROOT

CONNECTOR = (ROOT / "docs/add-a-connector.md").read_text()
MECHANISM = (ROOT / "docs/add-a-mechanism.md").read_text()
SPEC, RIG = "spec/connectors/file_cache", "gen/rig/adapters/file_cache"


class Project:
    def __init__(self, root):
        self.root = root
        for folder in ("gen", "model", "spec", "tests/releases"):
            shutil.copytree(
                ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "pyproject.toml", root)

    def add_code(self, page):
        """An existing file gains the imports, and the rest in its transport or at its end."""
        for name, code in re.findall(r"(?s)```\w+\n# (\S+/\S+)\n(.*?)```", page):
            path = self.root / name
            assert path.parent in (self.root / SPEC, self.root / RIG)
            path.parent.mkdir(exist_ok=True)
            if path.exists():
                imports, _, rest = code.partition("\n\n")
                old = path.read_text().replace("\nfrom ", f"\n{imports}\nfrom ", 1)
                body, last, end = old.partition("\nTRANSPORT")
                code = f"{body}{rest}{last}{end}"
            path.write_text(code)

    def run(self, line, status=0, edit=None):
        """`edit` is a piece of the spec and what replaces it, for this command only."""
        spec = self.root / SPEC / "spec.py"
        text = spec.read_text()
        if edit:
            assert text.count(edit[0]) == 1
            spec.write_text(text.replace(*edit))
        arguments = [sys.executable, "-m", *shlex.split(line.removeprefix("python -m "))]
        done = subprocess.run(arguments, cwd=self.root, capture_output=True, text=True)
        spec.write_text(text)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


def commands_of(page):
    return "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.add_code(CONNECTOR)
    (tmp_path / SPEC / "__init__.py").write_text('"""The spec of file-cache."""\n')
    return project


def test_the_connector_is_tidy_and_holds_until_it_is_broken(project):
    project.run(f"ruff check {SPEC} {RIG}")
    project.run(f"ruff format --check {SPEC} {RIG}")
    check = commands_of(CONNECTOR)[0]
    assert "all 9 properties hold" in project.run(check)
    assert "NEW: breaks" in project.run(check, 1, ("return s.held[r]", "return False"))


def test_the_tours_of_both_pages_pass_and_a_missing_step_disagrees(project):
    check, generate, run_tests = commands_of(MECHANISM)
    assert commands_of(CONNECTOR)[1:] == [check, generate, run_tests]
    project.add_code(MECHANISM)
    project.run(f"ruff check --fix {SPEC} {RIG}")
    assert project.run(check).count("all 9 properties hold") == 2
    project.run(generate)
    assert "no step 'fail_safe'" in project.run(generate, 2, ('"fail_save"', '"fail_safe"'))
    project.run(f"{generate}-undriven", edit=('drive("fail_save", NAMES[r])', "pass"))

    # In one run, since importing vLLM takes most of the time.
    tests, walks = shlex.split(generate)[-1], "tests/releases/test_walks.py"
    output = project.run(f"{run_tests} {tests}-undriven {walks} -rA", 1)
    passed = re.findall(r"(?m)^PASSED (\S+)", output)
    tours = [
        f"{tests}/{file.name}::{name}"
        for file in (project.root / tests).glob("test_tours_*.py")
        for name in re.findall(r"def (test_\w+)", file.read_text())
    ]
    named = re.search(r"`(test_\w+)` passes", MECHANISM)[1]
    assert set(tours) <= set(passed) and any(each.endswith(named) for each in tours)
    assert any(each.startswith(walks) for each in passed)
    (failed,) = re.findall(r"(?m)^(?:FAILED|ERROR) (\S+::\S+)", output)
    assert failed.startswith(f"{tests}-undriven/") and failed.endswith(named)
    assert "lockstep.Disagreement" in output
