"""The checker's traces keep their ids, and have no step to spare."""

import pytest

from model.lang import loader
from model.traces import itf
from tests.model.dropping import droppable

FIELDS = """
class State(Record):
    locked: bool
    lit: bool
    left: bool
"""
UNLOCK = """
@initial
def start(s):
    s.locked = True

@action
def unlock(s):
    say("Ann", "unlocks the door")
    drive("door.unlock")
    s.locked = False
"""
LIGHT = """
@action
def light(s):
    say("Bob", "turns on the light")
    s.lit = True
"""
LEAVE = """
@action
def leave(s):
    s.left = True

@invariant
def Safe(s):
    return s.locked or not (s.lit and s.left)

@terminal
def Anywhere(s):
    return True
"""
HOUSE = FIELDS + UNLOCK + LIGHT + LEAVE


@pytest.fixture
def trace_id(check, write_spec):
    return lambda text: check(write_spec(text), "--json").result("Safe")["trace"]


def test_an_id_survives_unrelated_edits(trace_id):
    edits = [
        HOUSE.replace("    lit: bool", "    cat: Annotated[int, Range(0, 3)]\n    lit: bool"),
        HOUSE.replace("unlocks the door", "turns the key").replace("Bob", "Robert"),
        "W = param('W', 2, range(3))" + HOUSE.replace('"door.unlock"', '"door.unlock", w=W'),
        "# A comment\n\n" + FIELDS + LEAVE + LIGHT + UNLOCK,
        HOUSE + "@action\ndef sleep(s):\n    s.lit = False",
    ]
    # Written out, since it must be the same on every machine.
    assert {trace_id(each) for each in [HOUSE, *edits]} == {"example-f37542bd"}


def test_another_counterexample_has_another_id(trace_id):
    assert trace_id(HOUSE) != trace_id(HOUSE.replace("s.lit and s.left", "s.lit"))


# The explorer's loop begins with `peek`, to be fair to it. Going out disables it, which is enough.
CUCKOO = """
class State(Record):
    peeking: bool
    out: bool

@action(fairness=WEAK)
def peek(s):
    require(not (s.peeking or s.out))
    s.peeking = True

@action(fairness=STRONG)
def go_out(s):
    require(not (s.peeking or s.out))
    s.out = True

@action(fairness=WEAK)
def go_back(s):
    s.peeking = s.out = False

@liveness
def Stops(s):
    return leads_to(True, False)
"""


def test_a_lasso_has_no_step_to_spare(check, write_spec, tmp_path):
    path = write_spec(CUCKOO)
    check(path, "--out", tmp_path)
    (trace,) = map(itf.read, itf.saved_in(tmp_path).values())
    assert [step.action for step in trace.steps[1:]] == ["go_out", "go_back"]
    assert droppable(loader.load(loader.find(str(path))), trace) == []
