"""Which schedules are neighbours, and which violations are new. Nothing here runs vLLM."""

import pytest

from gen.rig.journal import Violation
from gen.run import harm
from gen.run.neighbours import schedules
from gen.run.neighbours.goals import Recurrence
from gen.run.neighbours.search import search
from gen.run.record import Record

SCHEDULE = (
    "cluster.start()",
    "cluster.warm_up()",
    "router.submit('a')",
    "router.submit('b')",
    "prefill.begin_step()",
    "router.abort('b')",
    "prefill.end_step()",
    "router.hand_off('a')",
    "decode.step()",
    "network.deliver_notifications()",
    "cluster.wait(lease_sixths=1)",
    "network.fail_transfer('a')",
    "cluster.settle()",
)
NEAR = [each.schedule for each in schedules.moves("nixl-pull", SCHEDULE, swaps_clients=True)]


def test_steps_are_added_delayed_and_swapped():
    start, rest = SCHEDULE[:2], SCHEDULE[4:]
    assert (*start, "router.submit('b')", "router.submit('a')", *rest) in NEAR
    assert (*SCHEDULE[:8], "network.move_bytes()", *SCHEDULE[8:]) in NEAR
    assert (*SCHEDULE[:8], SCHEDULE[9], SCHEDULE[8], *SCHEDULE[10:]) in NEAR


def test_no_neighbour_adds_a_fault_stalls_a_peer_or_reorders_a_request():
    for schedule in NEAR:
        assert (schedule[:2], schedule[-1]) == (SCHEDULE[:2], SCHEDULE[-1])
        own = [each for each in schedule if "'a'" in each or "wait" in each]
        assert own == [each for each in SCHEDULE if "'a'" in each or "wait" in each]
        assert not [each for each in {*schedule} - {*SCHEDULE} if "fail" in each or "lose" in each]
        assert {*SCHEDULE[:10]} <= {*schedule[: schedule.index(SCHEDULE[10])]}
        assert schedule.index("prefill.begin_step()") < schedule.index("prefill.end_step()")


@pytest.mark.parametrize(("faults", "is_found"), [(["a"], True), (["a", "b"], False)])
def test_a_run_in_which_a_fault_reaches_another_request_counts_for_nothing(faults, is_found):
    broken = Violation("RightKV", "decode worker", 3, "")
    start = Record(list(SCHEDULE), views=[{}], faults=["a"])
    goal = Recurrence(start, [("RightKV", "decode worker")], 3, None, [])
    result = search("nixl-pull", goal, lambda _: Record(violations=[broken], faults=faults), 5)
    assert (bool(result.found), result.tried) == (is_found, int(is_found))


def leak(table, name="a"):
    return Violation("CleanAtRest", "decode worker", None, f"W.{table} still names <{name}@decode>")


def crash(error, function, line, step=4):
    return Violation("NoCrash", "decode worker", step, f"{error}() in {function} (w.py:7): {line}")


KNOWN = [leak("_reads"), crash("AssertionError", "poll", "assert meta")]


@pytest.mark.parametrize(
    ("ours", "is_new"),
    [
        ([leak("_renamed")], False),
        ([leak("_reads"), leak("_another")], True),
        ([leak("_reads", "b")], True),
        ([crash("AssertionError", "renamed", "assert renamed")], False),
        ([crash("RuntimeError", "poll", "raise RuntimeError")], False),
        ([crash("AssertionError", "post", "assert blocks", step=3)], True),
        ([crash("KeyError", "post", "del self.reads[id]")], True),
    ],
)
def test_a_rename_is_no_new_cause(ours, is_new):
    assert harm.beyond(ours, KNOWN) == ours[-1:] * is_new


def test_a_schedule_that_leaves_every_turn_to_settle_has_neighbours():
    start, submit, settle = schedule = ("cluster.start()", "router.submit('a')", "cluster.settle()")
    near = [each.schedule for each in schedules.moves("contract", schedule, swaps_clients=False)]
    assert (start, submit, "engine.step()", settle) in near
