"""Well-known algorithms have the state counts and verdicts that tlaplus/Examples publishes."""

import pytest

from model.traces import itf
from tests.model.examples import ROOT

CLASSICS = ROOT / "tests/classics"
PROPERTIES = {
    "two_phase": {"Consistent"},
    "simple_allocator": {
        "ResourceMutex",
        "ClientsWillReturn",
        "ClientsWillObtain",
        "InfOftenSatisfied",
    },
    "ewd840": {"TerminationDetection", "Inv", "Liveness", "AllNodesTerminateIfNoMessages"},
    "dining_philosophers": {"ExclusiveAccess", "NobodyStarves"},
    "simple_regular": {"PCorrect"},
}
PUBLISHED = [
    ("two_phase", "N=3", 288),
    ("two_phase", "N=6", 50_816),
    ("two_phase", "N=8", 1_745_408),
    ("simple_allocator", "CLIENTS=3 RESOURCES=2", 400),
    ("ewd840", "N=3", 302),
    ("dining_philosophers", "N=5", 67),
    ("simple_regular", "N=8", 277_726),
]
OTHER_SIZES = [
    # For each resource: who wants it, and who of the others holds it, if anyone does.
    ("simple_allocator", "CLIENTS=4 RESOURCES=3", (2**4 + 4 * 2**3) ** 3),
    # TLC counted these two, on the export.
    ("ewd840", "N=4", 1566),
    ("dining_philosophers", "N=8", 515),
    # Any ring in which no 1 was read before its write began, unless every read gave 0. With that
    # one, the rings of each size number five times those of the size before, less the one before.
    ("simple_regular", "N=9", 5 * 277_727 - 57_965 - 1),
]


def broken(ran):
    return {name for name, verdict in ran.verdicts.items() if verdict != "holds"}


@pytest.mark.parametrize(("name", "settings", "states"), PUBLISHED + OTHER_SIZES)
def test_counts_and_verdicts(check, name, settings, states):
    ran = check(CLASSICS / f"{name}.py", "--json", *(f"--set={each}" for each in settings.split()))
    assert {result["states"] for result in ran.results} == {states}
    assert set(ran.verdicts) == PROPERTIES[name] | {"NoDeadlock"}
    false = PROPERTIES[name] & {"AllNodesTerminateIfNoMessages"}
    assert (broken(ran), ran.status) == (false, len(false))


def test_a_node_can_stay_active_for_ever_with_no_message(check, tmp_path):
    ran = check(CLASSICS / "ewd840.py", "--json", "--out", tmp_path)
    result = ran.result("AllNodesTerminateIfNoMessages")
    trace = itf.read(itf.saved_in(tmp_path)[result["trace"]])
    assert trace.loop is not None
    assert not [step for step in trace.steps[trace.loop + 1 :] if "send_message" in step.action]


@pytest.mark.parametrize(
    ("name", "before", "after", "breaks"),
    [
        (
            "simple_allocator",
            "fairness=STRONG",
            "fairness=WEAK",
            {"ClientsWillObtain", "InfOftenSatisfied"},
        ),
        ("ewd840", "@action(n=NODES)", "@action(n=NODES, fairness=WEAK)", set()),
        (
            "ewd840",
            "receiver > n",
            "False",
            {"TerminationDetection", "Inv", "AllNodesTerminateIfNoMessages"},
        ),
        ("dining_philosophers", "SEATS[2:]", "SEATS", {"NobodyStarves"}),
        ("simple_regular", "Step.READING, False", "Step.READING, True", {"PCorrect"}),
    ],
)
def test_a_change_to_the_algorithm_changes_the_verdict(
    check, tmp_path, name, before, after, breaks
):
    source = (CLASSICS / f"{name}.py").read_text()
    assert source.count(before) == 1
    (tmp_path / "changed.py").write_text(source.replace(before, after))
    size = "CLIENTS=3" if name == "simple_allocator" else "N=3"
    assert broken(check(tmp_path / "changed.py", "--json", "--set", size)) == breaks
