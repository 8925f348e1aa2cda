"""A test that kills its process or never ends gets an error, and the run goes on."""

import argparse
import ast
import contextlib
import ctypes
import functools
import importlib
import signal
import sys
import time
import types

import pytest

from gen.review import observer, probes, repeats, worker
from gen.review.kept import Kept
from gen.review.observations import Request
from gen.rig.errors import RigError
from gen.rig.factory import source
from gen.rig.journal import Journal
from gen.run.record import Record
from tests.gen.faking import write_generated
from tests.review import running


@pytest.fixture(autouse=True)
def nothing_asked(monkeypatch):
    monkeypatch.setattr(source, "asked", set())


BODIES = {
    "test_dies": "__import__('os')._exit(7)",
    "test_next": "pass",
    "test_hangs": "cluster.hang()",
    "test_last": "pass",
}


@pytest.fixture
def kept():
    return Kept("vllm")


@pytest.fixture
def run(tmp_path, monkeypatch, kept):
    def run_with(load, timeout=120, **request):
        monkeypatch.setattr("gen.rig.loading.load", load)
        options = argparse.Namespace(tests=tmp_path, jobs=1, timeout=timeout)
        server = observer._Server(options, worker.Imports(tmp_path), kept, lambda _: None)
        return server.answer(Request(name="multi", **request)).run

    source = "".join(f"def {name}(cluster): {body}\n" for name, body in BODIES.items())
    write_generated(tmp_path / "test_multi.py", source, {name: {} for name in BODIES}, "multi")
    return run_with


def in_python():
    time.sleep(20)


def in_native_code():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.CDLL(None).sleep(20)


def with_the_gil():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.PyDLL(None).sleep(20)


@pytest.mark.parametrize("hang", [in_python, in_native_code, with_the_gil])
def test_a_death_costs_one_test_and_a_hang_is_waited_for_once(run, monkeypatch, hang):
    def new_cluster():
        return contextlib.nullcontext(types.SimpleNamespace(journal=Journal(), hang=hang))

    monkeypatch.setattr("gen.rig.contract.watchdog.GRACE_SECONDS", 1)
    died, after, hung, last = run(lambda *_: new_cluster, timeout=1).records.values()
    assert "status 7" in died.error and after.error is None
    assert hung.error == last.error and hang.__name__ in hung.error
    assert "a test has not returned after 1 s" in hung.error


def test_a_module_that_will_not_import_is_looked_for_but_not_loaded(tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    for name, text in {"__init__": "", "sound": "", "raising": "import absent"}.items():
        (tmp_path / "vllm" / f"{name}.py").write_text(text)
    imports = worker.Imports(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [imports, *sys.meta_path])
    with running.another_vllm():
        for name in ("sound", "raising", "missing"):
            with contextlib.suppress(ImportError):
                importlib.import_module(f"vllm.{name}")
        taken = imports.take()
    assert taken == {"vllm": True, "vllm.sound": True, "vllm.raising": False, "vllm.missing": False}


def test_a_data_file_counts_by_either_of_its_paths(tmp_path):
    (tmp_path / "link").symlink_to(running.tree(tmp_path / "tree") / "vllm")
    imports = worker.Imports(tmp_path / "link")
    for path in ("link/a/../b.json", "tree/vllm/c.txt", "link/d.py", "linked/e.json"):
        imports.audit("open", (tmp_path / path, "r", 0))
    imports.audit("open", (7, "r", 0))
    assert imports.take().keys() == {"vllm/b.json", "vllm/c.txt"}


def test_tests_run_in_the_order_asked_and_a_repeat_shows_what_runs_only_once(run):
    each_time, for_a_cache, cache = 1 * probes.EVENTS, 2 * probes.EVENTS, []

    def new_cluster():
        probes._facts.update([each_time] if cache else [each_time, for_a_cache])
        cache.append(True)
        return contextlib.nullcontext(types.SimpleNamespace(journal=Journal()))

    dies, after, hangs, last = (f"test_multi.py::{name}" for name in BODIES)
    asked = {"first": [last], "left_out": [dies, hangs]}
    result = run(lambda *_: new_cluster, repeats=True, **asked)
    assert ([*result.records], result.facts.once) == ([last, after], [for_a_cache])
    assert run(lambda *_: new_cluster, **asked).facts.once is None


KEEPS = """
import functools
def blocks(n):
    return n // 16
def late():
    return 32
limit = functools.cache(blocks)
limit_of_17 = functools.cache(functools.partial(blocks, 17))
def in_native_memory(table, n):
    if not table[0]:
        table[0] = blocks(n)
last = {}
def evicting(n):
    if n not in last:
        last.clear()
        last[n] = blocks(n)
def poll(state):
    if len(state) == 1:
        state.append(late())
    state.append(blocks(32))
"""


MEMORY = bytearray(1)


@pytest.mark.parametrize(
    ("keeps", "expected"),
    [
        (lambda nixl: None, {"late"}),
        (lambda nixl: nixl.limit(17), {"late", "blocks"}),
        (lambda nixl: [nixl.limit_of_17.cache_clear(), nixl.limit_of_17()], {"late", "blocks"}),
        (lambda nixl: nixl.in_native_memory(MEMORY, 17), {"late", "blocks"}),
        (lambda nixl: importlib.import_module("vllm.lazy"), {"late", "blocks"}),
        (lambda nixl: [*map(nixl.evicting, (17, 18))], {"late", "blocks", "evicting", "poll"}),
    ],
    ids=["nothing", "a cache", "a partial", "native memory", "an import", "a table that evicts"],
)
def test_so_does_what_fills_a_cache_or_runs_only_in_the_repeat(
    run, kept, tmp_path, monkeypatch, keeps, expected
):
    def test(nixl):
        state = []

        def new_cluster():
            nixl.poll(state)
            keeps(nixl)
            return contextlib.nullcontext(types.SimpleNamespace(journal=Journal()))

        probes.watch_imports(kept)
        others = [f"test_multi.py::{name}" for name in BODIES if name != "test_next"]
        once = run(lambda *_: new_cluster, repeats=True, left_out=others).facts.once
        functions = [e for e in ast.parse(KEEPS).body if isinstance(e, ast.FunctionDef)]
        returns = {probes.fact("vllm.nixl", f.body[-1], 0): f.name for f in functions}
        assert {returns[each] for each in once if each in returns} == expected

    monkeypatch.setattr("functools.lru_cache", functools.lru_cache)
    monkeypatch.setattr(probes._Loader, "exec_module", probes._Loader.exec_module)
    probes.watch_caches(kept)
    lazy = "from vllm.nixl import blocks, last\nlast[0] = blocks(17)"
    running.run(running.tree(tmp_path / "tree", nixl=KEEPS, lazy=lazy), ["vllm.nixl"], test)


FILLS = """
def blocks(n):
    if n > 16:
        return 2
    return 1
table = {}
def by_statement(n):
    if n not in table:
        table[n] = blocks(n)
def by_expression(n):
    table.get(n) or table.setdefault(n, blocks(n))
"""


@pytest.mark.parametrize("kept", ["by_statement", "by_expression"])
def test_a_test_that_runs_nothing_new_is_repeated_if_it_fills_a_known_cache(tmp_path, kept):
    def test(nixl):
        known, calls = repeats.Repeats(), []

        def work(call, n, _):
            calls.append(n)
            call(n)
            return worker.Seen(Record(), {}, probes.take())

        cached = getattr(nixl, kept)
        fresh = lambda _: cached(-len(calls))  # noqa: E731
        tests = [(cached, 1), (cached, 1), (fresh, 0), (nixl.blocks, 17), *[(cached, 18)] * 2]
        once = [known.run(functools.partial(work, *each), None).once for each in tests]
        two = probes.fact("vllm.nixl", ast.parse(FILLS).body[0].body[0].body[0], 0)
        assert [two in each for each in once] == [False, False, False, False, True, False]
        assert calls == [1, 1, 1, 0, 0, 17, 17, 18, 18, 18]

    running.run(running.tree(tmp_path, nixl=FILLS), ["vllm.nixl"], test)


def test_a_text_that_the_rig_looks_for_counts(tmp_path):
    source.vllm_has("nixl.py", "a refusal")
    assert "vllm/nixl.py#a refusal" in worker.Imports(tmp_path).take()


def test_a_connector_that_cannot_start_has_no_records(run):
    def load(*_):
        raise RigError("no such module")

    result = run(load)
    assert "no such module" in result.failure and not result.records


@pytest.mark.parametrize(
    ("statement", "is_its_own"),
    [
        ("{}['ranks']", True),
        ("from vllm import absent", True),
        ("import vllm.kv_connector_absent", True),
        ("import time; time.absent", True),
        ("import vllm._C", False),
        ("import absent", False),
        ("from pytest import absent", False),
        ("import pytest; pytest.absent", False),
        ("import types; types.SimpleNamespace().ranks", False),
        ("raise OSError('Address already in use')", False),
        ("try: import absent\nexcept ImportError: raise RuntimeError('no library')", False),
    ],
)
def test_a_start_that_fails_names_the_trees_modules_unless_the_rig_lacks_something(
    run, tmp_path, statement, is_its_own
):
    def load(*_):
        running.run(running.tree(tmp_path, nixl=statement), ["vllm.nixl"], None)

    assert ("vllm.nixl" in run(load).raised_in) == is_its_own
