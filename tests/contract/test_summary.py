"""The exit status of a run on an outside connector, and what its summary says."""

import pytest

from gen.rig.contract import target
from tests.contract.conftest import ADAPTER, having, only, outside, unusual

TWO = only("async-needs-tokens", "save-follows-layer")


def test_a_run_that_loaded_nothing_does_not_pass_and_says_why(run):
    result = run(outside("ServerIsDown"), ADAPTER, "--kv-timeout=0.3", *TWO)
    assert result.ret == 3
    lines = ["*the contract, on ServerIsDown*", "not shown: no KV was loaded", "hits: 0, *"]
    result.stdout.fnmatch_lines(lines, consecutive=True)
    result.stdout.fnmatch_lines(["in 2 tests: it logged, at broken.py:*no answer from the server"])


def test_a_load_counts_only_if_its_kv_arrives(run):
    result = run(outside("LoadsNothing"), ADAPTER, *only("aborted-load-is-reported"))
    result.stdout.fnmatch_lines(["hits: 2, of which 0 were seen to bring their KV", "stores: 0 *"])
    result = run(target.TUTORIAL, ADAPTER, *only("aborted-load-is-reported"))
    result.stdout.fnmatch_lines(["hits: 2, of which 2 were seen to bring their KV", "stores: 1 *"])


def test_a_store_that_ends_unannounced_is_waited_for(run, tmp_path):
    result = run(unusual("StoresLate", folder=str(tmp_path)), *only("save-follows-layer"))
    assert (result.ret, having("passed", result)) == (0, {"save-follows-layer"})


def test_a_crash_comes_first_with_its_line_and_its_cause(run):
    result = run(outside("CrashesAsItSaves"), ADAPTER, *TWO)
    assert result.ret == 1
    cause = "in 2 tests: NoCrash: JSONDecodeError*wait_for_save (broken.py:*caused by KeyError*"
    lines = ["shown wrong: 2 tests failed*", "hits: *", "stores: *", "crashes: 2", cause]
    result.stdout.fnmatch_lines(lines, consecutive=True)
    result.stdout.no_fnmatch_line("*0 failed*")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_error_of_a_thread_is_kept(run):
    result = run(outside("LosesItsThread"), ADAPTER, "--kv-timeout=0.3", *TWO)
    result.stdout.fnmatch_lines(["*a thread died of ValueError: no such layout, in fetch (broken*"])


def test_an_error_in_shutdown_is_counted(run):
    result = run(outside("ShutdownRaises"), ADAPTER, *TWO)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["shown wrong: 2 tests failed", "*closed twice, in shutdown (*"])


def test_a_broken_rule_points_to_the_hook(run):
    result = run(outside("AsyncNeedsTokens"), ADAPTER, *only("async-needs-tokens"))
    result.stdout.fnmatch_lines(["async-needs-*see AsyncNeedsTokens.get_num_new_*(broken.py:*"])


@pytest.mark.parametrize(
    ("required", "status"),
    [("async-needs-tokens,save-follows-layer", 0), ("hold-expires", 3), ("all", 3)],
)
def test_a_required_rule_must_pass(run, required, status):
    assert run(target.TUTORIAL, ADAPTER, f"--kv-require={required}", *TWO).ret == status
