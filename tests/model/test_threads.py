"""One search on several threads."""

import numpy as np
import pytest

from model.compiler import compile_spec
from model.engines.explore import Explorer
from model.engines.limits import Limits
from model.engines.native import kernel, search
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
    sent = []

    class Threads(search.ThreadPoolExecutor):
        def submit(self, function, *arguments):
            sent.append(arguments[0])
            return super().submit(function, *arguments)

    monkeypatch.setattr(search, "ThreadPoolExecutor", Threads)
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
