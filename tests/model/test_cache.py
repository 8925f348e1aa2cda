"""The machine code that is kept between runs."""

import functools
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from model.compiler import compile_spec, ir
from model.engines.native import calls, codegen
from model.lang import loader
from model.run import caches
from tests.model.examples import COUNTER

cached = functools.partial(caches.cached, folder="native")
NOISE = random.Random(0).randbytes(1000)  # Entries are compressed.


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache/kvspec/native").glob("*/*"))


def test_an_unchanged_spec_is_not_compiled_again(write_spec, entries, monkeypatch):
    def compile_native(*parts):
        program = compile_spec(loader.load(loader.find(str(write_spec(*parts)))))
        codegen.NativeCode(program, [], ir.FALSE)

    monkeypatch.setattr(codegen, "WORTH_KEEPING", 0)
    compile_native(COUNTER)
    (entry,) = entries()
    written = entry.stat().st_ino
    compile_native("# A comment moves every line.", COUNTER)
    assert entries() == [entry] and entry.stat().st_ino == written


@pytest.mark.parametrize("options", [[], ["--tours", "."], ["--engine", "induct"]])
def test_a_warm_run_does_without_numba(options, write_spec, tmp_path, monkeypatch):
    """So no kernel is in numba's own cache, where a damaged entry is fatal."""
    monkeypatch.undo()  # The usual cache, which has the kernels unless this test is the first.
    goal = "At = Enum('At', 'any')\n@action\ndef look(s): drive('look'); cover('look', At.any)\n"
    goal += "@invariant\ndef Low(s): return s.n < 2"
    path = write_spec(COUNTER, goal)
    command = [sys.executable, "-Ximporttime", "-m", "model.check", path, *options]
    _, warm = (subprocess.run(command, cwd=tmp_path, capture_output=True, text=True) for _ in "12")
    assert " llvmlite\n" in warm.stderr and " numba\n" not in warm.stderr
    assert warm.returncode in (1, 3) and "Low" in warm.stdout


def test_a_kernel_is_compiled_again_when_its_source_changes(tmp_path, monkeypatch):
    for sources in ("old", "new", "old"):
        monkeypatch.setattr(calls, "_loaded", {})
        monkeypatch.setattr(calls, "_sources", sources.upper)
        table = np.zeros(4, np.uint64)
        calls.call("table.rehash", np.array([0, 7], np.uint64), table, 0, 2)
        assert table.tolist() == [7, 0, 0, 0]
    assert len(list(tmp_path.glob("cache/kvspec/kernels/*/*"))) == 2


def test_a_kernel_that_needs_numba_to_run_is_refused(monkeypatch):
    from model.engines.native.kernels import table

    def picky(number):
        if number:
            raise ValueError
        return 0

    monkeypatch.setattr(table, "picky", table.apart(picky), raising=False)
    with pytest.raises(RuntimeError, match="neither allocate nor raise"):
        calls.call("table.picky", 0)


def test_a_change_outside_the_source_is_no_stale_hit(write_spec, check, monkeypatch):
    below = "@invariant\ndef Below(s): return s.n < BOUND"
    path = write_spec(COUNTER, "import os\nBOUND = int(os.environ['BOUND'])", below)
    for bound, verdict in [("9", "holds"), ("2", "violated"), ("9", "holds")]:
        monkeypatch.setenv("BOUND", bound)
        assert check(path, "--json").verdicts["Below"] == verdict


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(entries, damage):
    cached("inputs", lambda: b"code")
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("inputs", lambda: b"again") == b"again"
    assert cached("inputs", pytest.fail) == b"again"


def test_an_entry_under_another_name_is_no_hit(entries):
    for inputs in "ab":
        cached(inputs, inputs.encode)
    one, other = entries()
    one.write_bytes(other.read_bytes())
    assert [cached(inputs, inputs.encode) for inputs in "ab"] == [b"a", b"b"]


def test_a_cache_that_cannot_be_written_is_done_without(write_spec, check, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert check(write_spec(COUNTER)).status == 0


def test_what_is_unused_the_longest_makes_room(entries, monkeypatch):
    monkeypatch.setattr(caches, "SHARDS", 1)
    monkeypatch.setattr(caches, "MAX_BYTES", 2500)
    for age, inputs in enumerate("ab", 1):
        before = entries()
        cached(inputs, lambda: NOISE)
        os.utime(*set(entries()) - set(before), (age, age))
    cached("a", pytest.fail)
    cached("c", lambda: NOISE)
    assert len(entries()) == 2
    assert cached("a", pytest.fail) == cached("c", pytest.fail)


def test_writers_at_the_same_time_get_what_they_asked_for(entries, monkeypatch):
    monkeypatch.setattr(caches, "SHARDS", 1)
    monkeypatch.setattr(caches, "MAX_BYTES", 300_000)
    wanted = [random.Random(number % 7).randbytes(90_000).hex() for number in range(200)]
    with ThreadPoolExecutor(8) as threads:
        got = list(threads.map(lambda text: cached(text, text.encode).decode(), wanted))
    assert got == wanted
    assert sum(each.stat().st_size for each in entries()) <= caches.MAX_BYTES
