"""kvspec as a user installs it. Each start of vLLM takes seconds, so tests share them."""

import re
import shutil
from pathlib import Path

from kvspec.__main__ import COMMANDS

ROOT = Path(__file__).parents[2]
FINDING = "release-unsent-when-idle"
PAGE = (ROOT / "docs" / "own-spec.md").read_text()
SPEC, FINDINGS = (re.search(rf"(?s)```{kind}\n(.*?)```", PAGE)[1] for kind in ("python", "toml"))


def with_namesakes(folder):
    for name in ("model", "spec", "gen"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('the wrong {name}')\n")


def one_trace(environment, folder):
    (folder / "one").mkdir()
    text = environment.run(f"python -m model.trace {FINDING} --format itf", folder)
    (folder / "one" / "it.itf.json").write_text(text)


def test_bundled_specs_and_the_manuals_example_go_the_whole_way(installed, tmp_path):
    assert "NoUseAfterFree" in installed.run(
        "python -m model.check multi --scenario failed-read --jobs 1", tmp_path
    )
    assert "<html" in installed.run(f"python -m model.trace {FINDING} --format html", tmp_path)
    assert not list(tmp_path.iterdir())
    one_trace(installed, tmp_path)
    installed.run("python -m gen --traces one --out bundled", tmp_path)

    with_namesakes(tmp_path)
    new, known, cite = (each.splitlines() for each in re.findall(r"(?s)```sh\n(.*?)```", PAGE))
    (tmp_path / "abort.py").write_text(SPEC)
    installed.run(new[0], tmp_path, status=1)
    installed.run(new[1], tmp_path)
    (tmp_path / "findings.toml").write_text(FINDINGS)
    installed.run(known[0], tmp_path)
    installed.run(known[1], tmp_path)
    assert "```mermaid" in installed.run(cite[0], tmp_path)

    folders = f"bundled {new[2].split()[-1]} {known[2].split()[-1]}"
    output = installed.run(f"kvspec test -rA --import-mode=importlib {folders}", tmp_path, 1)
    outcomes = set(re.findall(r"(?m)^(PASSED|FAILED|XFAIL|ERROR|SKIPPED) (\S+?)::", output))
    assert outcomes == {
        ("XFAIL", "bundled/test_nixl_pull.py"),
        ("FAILED", "new-tests/test_abort.py"),
        ("XFAIL", "tests/test_abort.py"),
        ("PASSED", "tests/test_tours_abort.py"),
    }
    assert "FreedWithoutTimeout is broken in the prefill scheduler" in output


def test_a_spec_called_spec_can_import_the_bundled_ones(installed, tmp_path):
    with_namesakes(tmp_path)
    (tmp_path / "spec.py").write_text(f"import spec.vllm.switches\n{SPEC}")
    installed.run("kvspec check spec.py --set WARM=false --out traces", tmp_path, status=1)
    installed.run("kvspec gen spec.py --connector multi --traces traces --out out", tmp_path)
    assert (tmp_path / "out" / "test_spec.py").exists()


def test_every_command_starts_beside_namesakes(installed, tmp_path):
    with_namesakes(tmp_path)
    for name, (module, _) in COMMANDS.items():
        text = installed.run(f"kvspec {name} --help", tmp_path, PYTHONPATH=".")
        assert f"usage: kvspec {name} " in text and f"python -m {module}" not in text


def test_other_pytest_runs_load_nothing_of_it(installed, tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert not {'model', 'spec', 'gen', 'kvspec'} & sys.modules.keys()\n"
    )
    assert "1 passed" in installed.run("python -m pytest", tmp_path)
    (entry_points,) = installed.packages.glob("kvspec-*/entry_points.txt")
    groups = re.findall(r"\[(.*)\]", entry_points.read_text())
    assert groups == ["console_scripts", "vllm.general_plugins"]


def test_from_a_git_url_it_generates_without_vllm(from_git, tmp_path):
    one_trace(from_git, tmp_path)
    from_git.run("python -m gen --traces one", tmp_path)
    assert {each.name for each in tmp_path.iterdir()} == {"one", "tests"}  # and no pages
    assert "def test_release_unsent" in (tmp_path / "tests/generated/test_nixl_pull.py").read_text()
    assert "needs pytest" in from_git.run("kvspec test", tmp_path, status=2)
    assert from_git.files() == from_git.as_installed


def test_a_findings_folder_runs_without_kvspec(installed, without_kvspec, tmp_path):
    finding = "lease-expires-with-heartbeats-unread"  # It acts in the middle of a step.
    installed.run(f"kvspec upstream {finding}", tmp_path)
    moved = shutil.move(tmp_path / finding, tmp_path / "it's moved")
    for name in ("gen", "model"):
        assert "No module" in without_kvspec.run(f"python -c 'import {name}'", tmp_path, 1)
    command = re.search(r"(?m)^python -m pytest.*", (moved / "README.md").read_text())[0]
    output = without_kvspec.run(command, moved, status=1)
    assert "KnownFinding: " in output and "RightKV is broken" in output and "1 failed" in output
