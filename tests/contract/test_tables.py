"""A connector's table passes with its bound, of whatever kind, and fails without it."""

import pytest

from tests.contract.conftest import only, unusual


@pytest.fixture
def run_with(run):
    def run_with(table, bound, taken):
        config = unusual("Remembers", table=table, bound=bound, taken=taken)
        options = "--kv-adapter=tests.contract.unusual:KeepsOptions", "--kv-timeout=0.3"
        return run(config, *options, *only("finish-forgets-request"))

    return run_with


@pytest.mark.parametrize(
    ("table", "bound", "taken"),
    [
        ("Lru", 10**9, "served"),
        ("Lru", 1000, "aborted after a hit"),
        ("DequeAndSet", 100_000, "all"),
        ("Sliced", 100_000, "all"),
        ("ByBytes", 10**9, "all"),
        ("ByAge", 86_400, "served"),
        ("ByTimer", 600, "all"),
        ("RefusesWhenFull", 100_000, "all"),
    ],
)
def test_a_bounded_table_is_no_leak(run_with, table, bound, taken):
    assert run_with(table, bound, taken).ret == 0


@pytest.mark.parametrize(
    ("table", "taken"),
    [
        ("Lru", "aborted after a hit"),
        ("Deque", "all"),
        ("ByBytes", "all"),
        ("ByAge", "served"),
        ("DequeForEach", "all"),
    ],
)
def test_the_same_table_without_its_bound_is_one(run_with, table, taken):
    result = run_with(table, None, taken)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*CleanAtRest*Remembers.recent.entries still names*"])


def test_a_bound_that_is_out_of_reach_is_not_shown(run_with):
    result = run_with("Deque", 10**12, "all")
    assert result.ret == 3
    result.stdout.fnmatch_lines(["not shown: *.entries has a bound that is too large to reach"])
