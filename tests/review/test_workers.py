"""A test that kills its process or never ends gets an error, and the run goes on."""

import argparse
import contextlib
import types

import pytest

from gen.review import observer
from gen.rig.journal import Journal

SOURCE = """
import os, signal, pytest
pytestmark = pytest.mark.connector("multi", releases=[])
def test_dies(cluster): os._exit(7)
def test_next(cluster): pass
def test_hangs(cluster): signal.raise_signal(signal.SIGALRM)
def test_last(cluster): pass
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    def build():
        return contextlib.nullcontext(types.SimpleNamespace(journal=Journal()))

    def run(only=""):
        options = argparse.Namespace(tests=tmp_path, only=only, jobs=1, timeout=600)
        return observer._run("multi", observer._Imports(), options).observations

    monkeypatch.setattr(observer._Worker, "_load", lambda _: build)
    (tmp_path / "test_multi.py").write_text(SOURCE)
    return run


def test_the_marker_says_whose_a_file_is_and_a_full_id_is_one_test(run, tmp_path):
    source = SOURCE + "def test_next_too(cluster): pass\n"
    (tmp_path / "test_any.py").write_text(source)
    (tmp_path / "test_other.py").write_text(source.replace('"multi"', '"other"') + '# "multi"')
    assert {each.test.file for each in run("next")} == {"test_multi.py", "test_any.py"}
    assert [each.test.name for each in run("test_any.py::test_next")] == ["test_next"]


def test_a_death_costs_one_test_and_a_hang_is_waited_for_once(run):
    died, after, hung, last = run()
    assert "status 7" in died.error and after.error is None
    assert hung.error == last.error and "has not ended after 600 s" in hung.error
