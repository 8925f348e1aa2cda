"""A verdict rests on what was seen to happen, whatever the adapter says."""

import pytest

from gen.rig.contract import target
from tests.contract.conftest import having, only, outside, unusual

RACES = {"report-follows-io", "save-keeps-blocks", "preemption-ends-saves"}
FAILURES = {"failed-load-is-reported", "failure-is-flagged", "bad-blocks-are-named"}
LOCKS = {"lookup-is-repeatable", "finish-forgets-request"}


def adapter(name):
    return f"--kv-adapter=tests.contract.unusual:{name}"


@pytest.mark.parametrize(
    ("name", "unseen"),
    [
        ("OnlyClaims", RACES | FAILURES | LOCKS | {"hold-expires"}),
        ("NeverAttaches", RACES | FAILURES | {"hold-expires"}),
        ("StopsTheClock", {"hold-expires"}),
    ],
)
def test_what_the_adapter_only_claims_neither_passes_nor_fails(run, tmp_path, name, unseen):
    config = unusual("Unusual", folder=str(tmp_path))
    result = run(config, adapter(name), "--kv-timeout=1", *only(*unseen, "save-follows-layer"))
    assert (result.ret, having("passed", result)) == (0, {"save-follows-layer"})


def test_a_slow_transfer_is_not_a_held_one(run, tmp_path):
    config = unusual("Slow", folder=str(tmp_path), seconds=0.06)
    result = run(config, adapter("OnlyClaims"), *only("report-follows-io", "save-keeps-blocks"))
    result.assert_outcomes(skipped=2)


def test_holding_loads_says_nothing_of_saves(run):
    result = run(target.TUTORIAL, adapter("HoldsOnlyLoads"), *only(*RACES))
    assert having("passed", result) == {"report-follows-io"}


def test_a_failure_that_the_adapter_denies_is_still_its_own(run):
    result = run(target.TUTORIAL, adapter("DeniesItsFailures"), *only("failure-is-flagged"))
    assert (result.ret, having("passed", result)) == (0, {"failure-is-flagged"})


def test_blocks_are_not_said_to_outlast_timeouts_that_never_passed(run):
    options = adapter("HasNoClock"), "--kv-timeout=0.3"
    result = run(outside("AbortedLoadIsReported"), *options, *only("aborted-load-is-reported"))
    result.stdout.fnmatch_lines(["aborted-load-is-reported*failed: FreedWithoutTimeout, in *"])
    test = only("failed-load-is-reported-blocks-freed")
    result = run(outside("FailedLoadIsReported"), *options, *test)
    assert result.ret == 3
    result.stdout.fnmatch_lines(["not shown: *no adapter moved the clock"])
