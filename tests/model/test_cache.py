"""The machine code that is kept between runs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from model.native import cache, codegen
from tests.model.examples import COUNTER


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(codegen, "WORTH_KEEPING", 0)
    return lambda: sorted((tmp_path / "cache/kvspec/native").glob("*/*"))


def test_an_unchanged_spec_is_not_compiled_again(write_spec, check, entries):
    first = check(write_spec(COUNTER), "--json").verdicts
    (entry,) = entries()
    written = entry.stat().st_ino
    assert check(write_spec("# A comment moves every line.", COUNTER), "--json").verdicts == first
    assert entries() == [entry] and entry.stat().st_ino == written


def test_a_change_outside_the_source_is_no_stale_hit(write_spec, check, monkeypatch):
    below = "@invariant\ndef Below(s): return s.n < BOUND"
    path = write_spec(COUNTER, "import os\nBOUND = int(os.environ['BOUND'])", below)
    for bound, verdict in [("9", "holds"), ("2", "violated"), ("9", "holds")]:
        monkeypatch.setenv("BOUND", bound)
        assert check(path, "--json").verdicts["Below"] == verdict


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(entries, damage):
    cache.cached("inputs", lambda: b"code")
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("inputs", lambda: b"again") == b"again"
    assert cache.cached("inputs", pytest.fail) == b"again"


def test_an_entry_under_another_name_is_no_hit(entries):
    for inputs in "ab":
        cache.cached(inputs, inputs.encode)
    one, other = entries()
    one.write_bytes(other.read_bytes())
    assert [cache.cached(inputs, inputs.encode) for inputs in "ab"] == [b"a", b"b"]


def test_a_cache_that_cannot_be_written_is_done_without(write_spec, check, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert check(write_spec(COUNTER)).status == 0


def test_what_is_unused_the_longest_makes_room(entries, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    for age, inputs in enumerate("ab", 1):
        before = entries()
        cache.cached(inputs, lambda: bytes(1000))
        os.utime(*set(entries()) - set(before), (age, age))
    cache.cached("a", pytest.fail)
    cache.cached("c", lambda: bytes(1000))
    assert len(entries()) == 2
    assert cache.cached("a", pytest.fail) == cache.cached("c", pytest.fail)


def test_writers_at_the_same_time_get_what_they_asked_for(entries, monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 300_000)
    wanted = [str(number % 7) * 100_000 for number in range(200)]
    with ThreadPoolExecutor(8) as threads:
        got = list(threads.map(lambda text: cache.cached(text, text.encode).decode(), wanted))
    assert got == wanted
    assert sum(each.stat().st_size for each in entries()) <= cache.MAX_BYTES
