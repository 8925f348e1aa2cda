import ast
import json
import re
import shutil
import subprocess
import sys

import pytest

from gen.__main__ import main
from gen.render.subjects import Subject
from gen.render.tests import render_traces
from model.lang import loader
from model.lang.errors import UsageError
from model.tours import saved
from model.traces import itf
from model.version import VERSION

TRACES = loader.spec_folder() / "traces"


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "traces").mkdir()
    shutil.copy(TRACES / "release-unsent-when-idle.itf.json", tmp_path / "traces/t.itf.json")
    return tmp_path / "traces", tmp_path / "out"


def generate(folders, *arguments):
    return main(["--traces", str(folders[0]), "--out", str(folders[1]), *arguments])


def rendered(folders, change):
    path = folders[0] / "t.itf.json"
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
    subject = Subject(loader.find("nixl-pull"), "nixl-pull")
    return render_traces("it", subject, [itf.read(path)])["it.py"]


def test_check_sees_a_missing_an_edited_and_a_leftover_file(folders, capsys):
    assert generate(folders, "--check") == 1
    assert not folders[1].exists()
    generate(folders)
    assert generate(folders, "--check") == 0
    tests = folders[1] / "test_nixl_pull.py"
    shutil.copy(tests, folders[1] / "test_gone.py")
    tests.write_text(tests.read_text() + "\n")
    capsys.readouterr()
    assert generate(folders, "--check") == 1
    assert capsys.readouterr().err.count("is stale") == 2
    generate(folders)
    assert generate(folders, "--check") == 0


def test_every_test_that_goes_is_accounted_for(folders, capsys):
    more = ["second-reader.itf.json", "stopped-prefill-strands-pull.itf.json"]
    for name in more:
        shutil.copy(TRACES / name, folders[0])
    generate(folders)
    assert "removed" not in capsys.readouterr().out
    for name in more:
        (folders[0] / name).unlink()
    generate(folders)
    assert capsys.readouterr().out.replace(f"{folders[1]}/", "").splitlines()[1:] == [
        "removed test_mooncake.py (tests: 1)",
        "removed from test_nixl_pull.py: test_second_reader",
        "removed in all, as nothing that was given has them: tests 2, files 2",
    ]


def test_a_bundled_spec_refuses_a_trace_of_this_version_that_it_cannot_take(folders):
    path = folders[0] / "t.itf.json"
    document = json.loads(path.read_text())
    document["#meta"]["kvspec"]["saved_by"] = VERSION
    del document["states"][1], document["loop"]
    path.write_text(json.dumps(document))
    with pytest.raises(UsageError, match="release-unsent-when-idle is stale, as the spec no"):
        generate(folders)


def test_a_users_own_files_are_left_alone(folders):
    folders[1].mkdir()
    (folders[1] / "conftest.py").write_text("mine = 1\n")
    with pytest.raises(UsageError, match=r"conftest\.py was not generated"):
        generate(folders)
    assert [path.read_text() for path in folders[1].iterdir()] == ["mine = 1\n"]


def test_the_output_is_lint_clean(tmp_path):
    # All the tours would take a minute, and ruff sees those in tests/generated.
    (tours := tmp_path / "tours").mkdir()
    shutil.copy(saved.saved_in(loader.spec_folder() / "tours")[-1], tours)
    assert main([f"--traces={TRACES}", f"--tours={tours}", f"--out={tmp_path}"]) == 0
    config = ["--config", str(loader.spec_folder().parent / "pyproject.toml"), str(tmp_path)]
    for command in (["check"], ["format", "--check"]):
        assert subprocess.run([sys.executable, "-m", "ruff", *command, *config]).returncode == 0


def test_a_body_comes_from_the_steps_and_not_from_the_name(folders):
    def rename(document):
        document["#meta"]["kvspec"].update(id="nixl-pull-1234", finding=None)

    def calls(source):
        return [line for line in source.splitlines() if "cluster." in line and "window" not in line]

    named, new = rendered(folders, lambda _: None), rendered(folders, rename)
    assert calls(named) == calls(new)
    assert "def test_nixl_pull_1234(" in new and "mark.finding" not in new


def test_the_loop_of_a_liveness_trace_is_repeated(folders):
    source = rendered(folders, lambda document: document.update(loop=len(document["states"]) - 3))
    (loop,) = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For))
    assert [ast.unparse(line) for line in loop.body] == [
        "cluster.decode.step()",
        "cluster.network.complete_handshakes()",
    ]


def test_text_in_a_trace_stays_text(folders):
    text = 'x"""\n\rraise SystemExit # \\ \x0c {{ 1 + 1 }} \U0001f600'

    def poison(document):
        for state in document["states"]:
            state["#meta"]["remarks"] = [{"actor": "P", "text": text}]
        document["states"][1]["#meta"]["calls"][0]["arguments"] = [text]

    nodes = list(ast.walk(ast.parse(rendered(folders, poison))))
    assert text in [node.value for node in nodes if isinstance(node, ast.Constant)]
    assert not any(isinstance(node, ast.Raise) for node in nodes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"states": [', '"states": [,', r"t\.itf\.json:\d+: not valid JSON"),
        ('"router.submit"', '"router.submit(1); exit"', "cannot name a step"),
        ('"finding": "release', '"finding": "x-release', "unknown finding.*, release-unsent"),
        ('"spec": "nixl-pull"', '"spec": "nixl"', "unknown spec.*nixl-pull"),
        ('"format_version": 1', '"format_version": 2', "trace format 2"),
    ],
)
def test_a_broken_trace_is_refused_and_the_old_tests_stay(folders, old, new, message):
    generate(folders)
    before = {path: path.read_text() for path in folders[1].iterdir()}
    path = folders[0] / "t.itf.json"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        generate(folders)
    assert {path: path.read_text() for path in folders[1].iterdir()} == before


def test_a_folder_without_traces_is_refused(tmp_path):
    with pytest.raises(UsageError, match="has no"):
        generate((tmp_path, tmp_path / "out"))


def test_waits_are_joined_only_if_they_are_whole_numbers(folders):
    def waits(*amounts):
        def change(document):
            calls = [{"step": "wait", "keywords": {"lease_sixths": n}} for n in amounts]
            document["states"][1]["#meta"]["calls"] = calls

        return re.findall(r"cluster\.wait\(.*\)", rendered(folders, change))

    assert waits(1, 2) == ["cluster.wait(lease_sixths=3)"]
    assert len(waits("one", 2)) == 2
