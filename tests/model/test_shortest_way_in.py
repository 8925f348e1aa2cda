"""Among the lassos of a property's instances, the one with the shortest way in is shown."""

from model.lang import loader
from model.traces import itf
from tests.model.dropping import droppable

# Guest 0 starves from the start, on a loop of four. Guest 1 comes later, and then all is still.
GUESTS = """
class State(Record):
    hour: Annotated[int, Range(0, 3)]
    has_come: bool

@action(fairness=WEAK)
def strike(s):
    require(not s.has_come)
    s.hour = (s.hour + 1) % 4

@action
def come(s):
    s.has_come = True

@liveness(guest=(1, 0))
def Served(s, guest):
    return leads_to(s.has_come == (guest == 1), s.has_come != (guest == 1))
"""


def test_the_shortest_way_in_wins(check, write_spec, tmp_path):
    path = write_spec(GUESTS)
    check(path, "--out", tmp_path)
    (trace,) = map(itf.read, itf.saved_in(tmp_path).values())
    assert trace.loop == 0 and droppable(loader.load(loader.find(str(path))), trace) == []
