"""The IR and the circuits that are kept of the bundled specs."""

import dataclasses
import json

import pytest

import model.check
from model.compiler import compile_spec, ir
from model.engines.explore import Explorer
from model.engines.limits import Limits
from model.lang import loader
from model.run import caches, translations
from model.run.translations import translate

PROTOCOL, IS_UP = "frame/protocol.py", "return not s.history.crashed"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """It shares the kernels, which take a while to compile."""
    (kernels := caches.home() / "kernels").mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    caches.home().mkdir(parents=True)
    (caches.home() / "kernels").symlink_to(kernels)


def load(name="contract", **settings):
    return loader.load(loader.find(name), settings)


def is_fresh(spec):
    return translate(spec) == compile_spec(spec)


@pytest.mark.parametrize("name", [each.name for each in loader.bundled()])
def test_a_kept_program_is_the_translated_one(name, monkeypatch):
    assert translate(load(name), True, True).goals
    monkeypatch.setattr(translations, "compile_spec", pytest.fail)
    assert translate(spec := load(name), True, True) == compile_spec(spec, True, True)


def test_a_second_run_builds_nothing_and_finds_the_same(monkeypatch, capsys):
    def results():
        assert model.check.main(["ascend-mooncake", "--json"]) == 0
        return [row | {"seconds": 0} for row in json.loads(capsys.readouterr().out)["results"]]

    first = results()
    monkeypatch.setattr(translations, "compile_spec", None)
    monkeypatch.setattr("model.engines.native.circuit.build", lambda *_: 1 / 0)
    assert results() == first


def test_each_setting_has_its_own():
    assert all(is_fresh(load(REQUESTS=count)) for count in (1, 2, 1))


def test_an_edit_is_no_stale_hit(edit):
    assert translate(load()).transitions
    edit(PROTOCOL, IS_UP, "return s.history.crashed")
    assert is_fresh(load())


def test_an_edit_during_a_run_leaves_nothing_behind(edit):
    before = load()
    edit(PROTOCOL, IS_UP, "return s.history.crashed")
    load()
    translate(before)
    edit(PROTOCOL, "return s.history.crashed", IS_UP)
    assert is_fresh(load())


@pytest.mark.parametrize(
    "reading",
    [
        "import os\nTEXT = os.environ['UP']",
        "from os import environ\nTEXT = environ['UP']",
        "with open(__file__ + '.txt') as file:\n    TEXT = file.read()",
    ],
)
def test_what_a_spec_reads_from_outside_is_no_stale_hit(edit, reading, monkeypatch, tmp_path):
    edit(PROTOCOL, IS_UP, "return s.history.crashed is (TEXT == 'no')")
    edit(PROTOCOL, "\nSTATUSES = ", f"\n{reading}\nSTATUSES = ")
    for text in ("yes", "no"):
        monkeypatch.setenv("UP", text)
        (tmp_path / "spec" / f"{PROTOCOL}.txt").write_text(text)
        assert is_fresh(load())


def test_nor_is_what_it_reads_from_a_table(edit, tmp_path):
    edit(PROTOCOL, IS_UP, "return s.history.crashed is not UP")
    reading = "from spec.frame.releases import _read\nUP = _read('more.toml', 'up')['up']"
    edit(PROTOCOL, "\nSTATUSES = ", f"\n{reading}\nSTATUSES = ")
    specs = []
    for value in ("true", "false"):
        (tmp_path / "spec/more.toml").write_text(f"up = {value}")
        specs.append(load())
    assert all(is_fresh(each) and translate(each).origin for each in specs)


@pytest.mark.parametrize("names", ["{'a', 'b'}", "set('ab')", "{each for each in 'ab'}"])
def test_a_spec_with_a_set_is_not_kept_since_its_order_varies(edit, names):
    edit(PROTOCOL, "\nSTATUSES = ", f"\nIN_ANY_ORDER = [*{names}]\nSTATUSES = ")
    assert not translate(load()).origin


def test_an_editors_lock_file_is_not_part_of_the_checker(tmp_path):
    (tmp_path / "plan.py").write_text("x = 1")
    before = caches.digest_of(tmp_path.glob("*.py"))
    (tmp_path / ".#plan.py").symlink_to("nowhere")
    assert caches.digest_of(tmp_path.glob("*.py")) == before


def test_another_search_of_one_program_gets_another_circuit():
    def search(program, **options):
        (explorer := Explorer(program, Limits(), **options)).search.run("", quietly=True)
        return explorer

    program = translate(load(REQUESTS=1))
    states = search(program).search.found
    assert search(dataclasses.replace(program, transitions=[])).search.found < states
    reached = next(each for each in program.witnesses if search(program).has_met(each.value))
    assert search(program, stops_at=[reached.source.name]).search.found < states
    never, always = ir.and_(reached.value, ir.lt(ir.var(0, 9), ir.const(0))), ir.TRUE
    assert [search(program, watched=[each]).has_met(each) for each in (never, always)] == [0, 1]
