"""A test that kills its process or never ends gets an error, and the run goes on."""

import argparse
import contextlib
import types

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


def test_a_death_costs_one_test_and_a_hang_is_waited_for_once(tmp_path, monkeypatch):
    def build():
        return contextlib.nullcontext(types.SimpleNamespace(journal=Journal()))

    monkeypatch.setattr(observer._Worker, "_load", lambda _: build)
    (tmp_path / "test_multi.py").write_text(SOURCE)
    options = argparse.Namespace(tests=tmp_path, only="", jobs=1, timeout=600)
    died, after, hung, last = observer._run("multi", observer._Imports(), options).observations
    assert "status 7" in died.error and after.error is None
    assert hung.error == last.error and "has not ended after 600 s" in hung.error
