"""What judges and selects on real servers, without starting any."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gen.rig.errors import RigError
from gen.rig.serve.streams import Streams

ROOT = Path(__file__).parents[2]


def streams(suffix, *events):
    """An event is its kind, its request and its blocks."""
    rows = [
        {"event": kind, "t": suffix, "request": name and name + suffix, "blocks": blocks}
        for kind, name, blocks in events
    ]
    names = {name + suffix: name for name in "ab"}
    engine = SimpleNamespace(name="decode", events=rows, names=names)
    return Streams(SimpleNamespace(engines=[engine], settler=SimpleNamespace(judge_liveness=id)))


TAKE, FREE_A, FREE_B = ("take", None, [1, 2]), ("free", "a", [1]), ("free", "b", [2])


def test_ids_block_numbers_and_the_order_of_a_set_are_no_difference():
    rigs = streams("-1", TAKE, FREE_A, FREE_B, ("take", None, [1]))
    theirs = [("take", None, [7, 8]), ("free", "b", [8]), ("free", "a", [7]), ("take", None, [8])]
    assert rigs.difference(streams("-2", *theirs)) is None


@pytest.mark.parametrize(
    "theirs",
    [
        [TAKE, FREE_A],
        [TAKE, FREE_A, FREE_B, FREE_B],
        [TAKE, ("free", "a", [2]), ("free", "b", [1])],
        [TAKE, FREE_A, ("alloc", "b", [2]), FREE_B],
        [TAKE, FREE_A, ("finish", "b", [2])],
    ],
)
def test_any_other_difference_is_named(theirs):
    difference = streams("-1", TAKE, FREE_A, FREE_B).difference(streams("-2", *theirs))
    assert re.match(r"the stacks differ in event \d of decode", difference)


def test_a_model_with_a_tokenizer_is_asked_questions(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    from gen.rig.model import prompt_for
    from gen.rig.serve.words import Words

    assert Words(tmp_path).sent_for(prompt_for("a")) == prompt_for("a")
    text = "Paris Tokyo ? Here is a fact about geography . The capital of Japan France Italy"
    vocabulary = {word: number for number, word in enumerate(text.split())}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    words = Words(tmp_path)
    assert len(words.sent_for(prompt_for("a"))) == len(prompt_for("a"))
    assert words.of_answer(prompt_for("a"), 0, 1).endswith("is' is answered 'Paris', and 'Tokyo'")
    assert words.of_answer(prompt_for("a"), 1, 1) is words.of_answer([5], 0, 1) is None


def test_a_model_that_cannot_be_had_gives_the_cause(tmp_path, monkeypatch):
    from gen.rig.serve.models import folder_of

    with pytest.raises(RigError, match=r"no folder with a config\.json"):
        folder_of(str(tmp_path))
    failed = SimpleNamespace(returncode=1, stderr="RepositoryNotFoundError: 404\n\nCheck it.\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: failed)
    with pytest.raises(RigError, match="RepositoryNotFoundError: 404"):
        folder_of("nobody/nothing")


def test_a_folder_that_is_too_long_for_sockets_is_refused(tmp_path, monkeypatch):
    from gen.rig.serve.server import Server

    (folder := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    with pytest.raises(RigError, match="shorter TMPDIR"):
        Server("decode", [], {}, [])
    assert not any(folder.iterdir())


def test_a_model_that_hardly_depends_on_its_kv_is_refused():
    from gen.rig.serve.completions import Token
    from gen.rig.serve.fleet import Fleet

    def fleet(weight):
        def answer(prompt, _):
            return [Token(0, [-1 - weight * prompt[0], -9])]

        return SimpleNamespace(model="flat", _answer=answer)

    Fleet._check_model(fleet(0.1))
    with pytest.raises(RigError, match="answers alike"):
        Fleet._check_model(fleet(1e-7))


def collected(*arguments):
    pytest.importorskip("vllm")
    command = [sys.executable, "-m", "pytest", *arguments, "--kv-stack=serve", "--co", "-q"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    return [line for line in done.stdout.splitlines() if "::" in line]


def test_a_test_that_is_named_is_never_left_out():
    tests = ["contract.py::test_layer_waits_for_load", "nixl_pull.py::test_second_reader"]
    assert len(collected(*(f"tests/generated/test_{each}" for each in tests), "--kv-sample=0")) == 2


def test_a_keyword_brings_back_the_scenarios_that_the_default_leaves_out():
    files = [f"tests/generated/test_tours_multi_{each}_first.py" for each in ("nixl", "offloading")]
    assert (len(collected(*files)), len(collected(*files, "-k", "multi"))) == (1, 2)


def test_the_default_selection_has_each_test_that_the_findings_page_names():
    named = re.findall(r"`pytest (\S+) --kv-stack serve", (ROOT / "docs/findings.md").read_text())
    assert named and set(named) <= set(collected("tests/generated"))
