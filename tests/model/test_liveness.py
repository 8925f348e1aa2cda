"""Leads-to properties, on specs small enough to work out by hand."""

import pytest

from model.traces import itf
from tests.model.examples import COUNTER, WRAPS

DOOR = """
class State(Record):
    is_open: bool
    is_inside: bool

@action(fairness={swing})
def swing(s):
    s.is_open = not s.is_open

@action(fairness={enter})
def enter(s):
    require(s.is_open and not s.is_inside)
    s.is_inside = True

@liveness(unfair=[{unfair}])
def GetsIn(s):
    return leads_to(not s.is_inside, s.is_inside)
"""


@pytest.mark.parametrize(
    ("swing", "enter", "unfair", "actions", "loop"),
    [
        ("WEAK", "WEAK", "", [None, "swing", "swing"], 0),
        ("WEAK", "None", "", [None, "swing", "swing"], 0),
        ("WEAK", "STRONG", "enter", [None, "swing", "swing"], 0),
        ("None", "STRONG", "", [None], 0),
        ("WEAK", "STRONG", "swing", [None], 0),
    ],
)
def test_without_enough_fairness_one_may_never_get_in(
    check, write_spec, tmp_path, swing, enter, unfair, actions, loop
):
    spec = write_spec(DOOR.format(swing=swing, enter=enter, unfair=unfair))
    ran = check(spec, "--json", "--out", tmp_path)
    assert (ran.status, ran.verdicts["GetsIn"]) == (1, "violated")
    trace = itf.read(itf.saved_in(tmp_path)[ran.result("GetsIn")["trace"]])
    assert ([step.action for step in trace.steps], trace.loop) == (actions, loop)


def test_strong_fairness_gets_through_a_door_that_keeps_opening(check, write_spec):
    ran = check(write_spec(DOOR.format(swing="WEAK", enter="STRONG", unfair="")), "--json")
    assert (ran.status, ran.verdicts["GetsIn"]) == (0, "holds")


@pytest.mark.parametrize(("pick", "verdict"), [("i", "holds"), ("choose(range(2))", "violated")])
def test_fairness_is_owed_to_each_argument_but_not_to_each_choice(check, write_spec, pick, verdict):
    spec = write_spec(f"""
        class State(Record):
            lit: Annotated[list[bool], Size(2)]

        @action(i=range(2), fairness=WEAK)
        def toggle(s, i):
            lamp = {pick}
            s.lit[lamp] = not s.lit[lamp]

        @liveness(i=range(2))
        def Lights(s, i):
            return leads_to(True, s.lit[i])
    """)
    assert check(spec, "--json").verdicts["Lights"] == verdict


def test_a_step_that_changes_nothing_does_not_count_for_fairness(check, write_spec):
    spec = write_spec("""
        class State(Record):
            done: bool

        @action(fairness=WEAK)
        def attempt(s):
            s.done = s.done or choose([False, True])

        @liveness
        def Finishes(s):
            return leads_to(True, s.done)
    """)
    assert check(spec, "--json").verdicts["Finishes"] == "holds"


@pytest.mark.parametrize(("goal", "verdict"), [("s.n == 0", "holds"), ("s.n < 0", "violated")])
def test_the_graph_survives_the_growth_of_its_arrays(check, write_spec, goal, verdict):
    spec = write_spec(COUNTER, WRAPS.replace("s.n == 0", goal))
    result = check(spec, "--set", "TOP=2500", "--json").result("Wraps")
    assert (result["verdict"], result["states"]) == (verdict, 2501)
