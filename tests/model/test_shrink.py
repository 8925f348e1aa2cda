"""A lasso's loop loses the steps that it does not need."""

import pytest

from model.lang import loader, reference
from model.lang.outcome import Behaviour
from model.traces import replay, shrink

# Nobody has to serve, so every fair loop starves the guest.
CAFE = """
class State(Record):
    served: bool
    lamp: bool
    fan: bool
    door: bool

@action
def serve(s):
    s.served = not s.served

@action(fairness=LAMP)
def lamp(s):
    s.lamp = not s.lamp

@action
def fan(s):
    s.fan = not s.fan

@action(fairness=DOOR)
def door(s):
    require(s.fan)
    s.door = not s.door

@sometimes
def Draught(s):
    return s.fan and s.lamp

@liveness
def Served(s):
    return leads_to(True, s.served)
"""


@pytest.fixture
def shrunk(write_spec):
    def shrunk(loop, lamp="WEAK", door="None", windows=(), cafe=CAFE):
        spec = loader.load(loader.find(str(write_spec(f"LAMP, DOOR = {lamp}, {door}", cafe))))
        numbers = {action.label: number for number, action in enumerate(spec.actions)}
        states, actions = reference.initial_states(spec), {}
        for name in loop.split():
            actions[len(states)] = numbers[name]
            (move,) = reference.outcomes(spec, spec.actions[numbers[name]], states[-1])
            states.append(move.state)
        replay.confirm(spec, "Served", behaviour := Behaviour(states, 0, actions))
        steps = replay.confirm(spec, "Served", shrink.shrink(spec, "Served", behaviour, windows))
        return " ".join(step.action for step in steps[1:])

    return shrunk


def test_steps_go_that_can_only_go_together(shrunk):
    assert shrunk("fan lamp door fan lamp fan door fan") == "lamp lamp"


def test_a_loop_that_nothing_demands_goes_whole(shrunk):
    assert shrunk("fan lamp fan lamp", lamp="None") == ""


def test_the_window_is_kept(shrunk):
    assert shrunk("fan door lamp door fan lamp", windows=["Draught"]) == "fan lamp fan lamp"


@pytest.mark.parametrize(("fairness", "doors"), [("WEAK", 0), ("STRONG", 2)])
def test_fairness_is_kept(shrunk, fairness, doors):
    loop = shrunk("fan door lamp door fan lamp", door=fairness, windows=["Draught"])
    assert (loop.count("door"), loop.count("lamp")) == (doors, 2)


def test_no_short_cut_leads_through_the_goal(shrunk):
    cafe = CAFE.replace("True, s.served", "True, s.lamp and not s.fan")
    assert shrunk("fan lamp door lamp door fan", cafe=cafe) == "fan lamp lamp fan"


def test_a_loop_that_is_too_hard_stays_as_it_is(shrunk, monkeypatch):
    monkeypatch.setattr(shrink, "MAX_TRIES", 2)
    assert shrunk("fan lamp fan lamp") == "fan lamp fan lamp"
