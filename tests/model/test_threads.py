"""One search on several threads."""

import numpy as np
import pytest

from model.compiler import compile_spec
from model.engines.explore import Explorer
from model.engines.limits import Limits
from model.engines.native import kernel, routes, search
from model.engines.native.calls import call
from model.lang import loader
from model.lang.errors import SpecError
from tests.model.examples import ROOT

# Two words to a state, a deadlock, a broken invariant and a graph for liveness.
GRID = """
class State(Record):
    wide: Annotated[list[Annotated[int, Range(0, 2**30)]], Size(4)]

@action(i=range(4), fairness=WEAK)
def step(s, i):
    require(s.wide[i] < 9)
    s.wide[i] += 1

@action(i=range(3))
def slip(s, i):
    require(s.wide[i] == 5)
    s.wide[i] = s.wide[i + 1] // 2

@invariant
def Low(s):
    return sum(s.wide) < 25

@liveness
def Ends(s):
    return leads_to(True, sum(s.wide) == 36)
"""


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Small batches, on threads from the start. Lists the batches that went to a thread."""
    sent, look_up = [], search.Search._look_up

    def noted(self, batch, first):
        sent.append(first)
        look_up(self, batch, first)

    monkeypatch.setattr(search.Search, "_look_up", noted)
    monkeypatch.setattr(search, "BATCH_WORDS", 500)
    monkeypatch.setattr(search, "STATES_PER_TURN", 50)
    monkeypatch.setattr(search, "THREADS_AT", 0)
    return sent


def searched(path, settings=None, **limits):
    spec = loader.load(loader.find(str(path)), settings)
    explorer = Explorer(compile_spec(spec), Limits(**limits))
    explorer.search_states()
    return explorer


def everything(explorer):
    arrays, found, expanded = (
        explorer.search.arrays,
        explorer.search.found,
        explorer.search.expanded,
    )
    edges = arrays.counters[kernel.EDGES]
    parts = [
        arrays.counters,
        arrays.states[:found],
        arrays.parents[:found],
        arrays.flags[:expanded],
    ]
    parts += [arrays.offsets[: expanded + 1], arrays.targets[:edges], arrays.actions[:edges]]
    return [each.tobytes() for each in parts], explorer.outcome()


@pytest.mark.parametrize("limit", [{}, {"states": 7000}, {"memory": 400_000}])
def test_nothing_depends_on_the_number_of_threads(write_spec, lookups, limit):
    path = write_spec(GRID)
    arrays, outcome = everything(searched(path, **limit))
    assert not lookups and outcome.is_exhaustive != bool(limit)
    assert limit or outcome.states == 10**4
    for threads in (2, 7):
        assert everything(searched(path, threads=threads, **limit)) == (arrays, outcome)
    assert len(lookups) > 50


def test_threads_find_the_published_count_in_the_same_order(lookups):
    path = ROOT / "tests/classics/two_phase.py"
    one, five = (searched(path, {"N": 6}, threads=n).search for n in (1, 5))
    assert one.found == five.found == 50_816 and len(lookups) > 1000
    assert np.array_equal(one.arrays.states[: one.found], five.arrays.states[: one.found])


def test_the_first_mistake_is_the_one_that_is_shown(write_spec, lookups):
    path, messages = write_spec(GRID, "@action\ndef fall(s): assert sum(s.wide) < 18"), []
    for threads in (1, 7):
        with pytest.raises(SpecError) as error:
            searched(path, threads=threads)
        messages.append(str(error.value))
    assert messages[0] == messages[1] and lookups


def test_an_error_in_one_thread_ends_them_all(write_spec, monkeypatch):
    def look_up(self, batch, first):
        assert first < 2000, "in a thread"
        real(self, batch, first)

    real = search.Search._look_up
    monkeypatch.setattr(search.Search, "_look_up", look_up)
    with pytest.raises(AssertionError, match="in a thread"):
        searched(write_spec(GRID), threads=7)


def test_the_tours_do_not_depend_on_it_either(write_spec):
    program = compile_spec(loader.load(loader.find(str(write_spec(GRID)))), with_goals=True)
    found = []
    for threads in (1, 3):
        (explorer := Explorer(program, Limits(threads=threads))).search_states()
        states = explorer.search.arrays.states[: explorer.search.found]
        edges = routes.label_edges(explorer.code, states, explorer.graph(), threads)
        found.append([each.tolist() for each in edges])
    assert found[0] == found[1]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_table_that_grows_in_parts_still_has_every_row(threads):
    for seed in range(50):
        rows = np.unique(np.random.default_rng(seed).integers(0, 2**63, 48, np.uint64))[:, None]
        old, table = np.zeros(64, np.uint64), np.zeros(128, np.uint64)
        call("table.index", old, rows, len(rows))
        search._rehash(old, table, threads)
        assert sorted(table[table > 0]) == sorted(old[old > 0])
        for slot in np.flatnonzero(table):
            home = int(table[slot]) >> 57
            assert np.roll(table, -home)[: (slot - home) % 128].all()
