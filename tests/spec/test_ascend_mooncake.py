"""The spec itself: each release against the catalogue, and that each property can fail."""

import json

import pytest

from model import check
from model.lang import loader
from model.traces import itf

SPEC = loader.spec_folder()
RC = ["--release", "ascend-0.13.0rc1"]
FINAL = ["--release", "ascend-0.13.0"]


@pytest.fixture
def run(capsys):
    def violated(*arguments):
        status = check.main(["ascend-mooncake", "--json", *arguments])
        results = json.loads(capsys.readouterr().out)["results"]
        return status, {r["property"]: r["finding"] for r in results if r["verdict"] == "violated"}

    return violated


def test_a_late_done_crashes_only_the_release_candidate(run):
    late = ["--scenario", "busy-engines", "--set", "DONE_BEATS_THE_TIMEOUT=false"]
    crash = dict.fromkeys(["ReportedOnce", "NoCrash"], "done-after-force-free")
    assert run(*RC, *late) == (0, crash)
    assert run(*FINAL, *late) == (0, {})


def test_the_merged_fix_holds_with_two_requests_too(run):
    assert run("--scenario", "queueing", "--set", "DONE_BEATS_THE_TIMEOUT=false") == (0, {})


def test_the_merged_fix_brings_a_leak_of_its_own(run):
    aborts = ["--scenario", "busy-engines", "--set", "NO_ABORT_WHILE_PREFILLING=false"]
    assert run(*RC, *aborts) == (0, {})
    assert run(*FINAL, *aborts) == (0, {"CleanAtRest": "aborted-prefill-stays-tracked"})


def test_done_beats_the_hold_with_no_fault_and_no_wait():
    trace = itf.read(SPEC / "traces" / "done-after-force-free.done-needs-hold.itf.json")
    assert any("DoneBeforeHold" in step.reaches for step in trace.steps)
    assert not any(step.seconds for step in trace.steps)


def test_an_idle_engine_never_frees_a_hold(run):
    _, violated = run(*FINAL, "--scenario", "one-request", "--set", "STEADY_TRAFFIC=false")
    assert violated.keys() == {"BlocksFreed", "FreedWithoutTimeout"}


@pytest.mark.parametrize(
    ("prop", "name", "old", "new"),
    [
        ("BlocksFreed", "prefill.py", "hold.finished = True", "pass"),
        ("NoFailureWithoutFault", "decode.py", "r, pull.failed,", "r, True,"),
    ],
)
def test_a_property_that_no_finding_breaks_can_fail(run, edit, prop, name, old, new):
    edit(f"connectors/ascend_mooncake/{name}", old, new)
    status, violated = run("--scenario", "one-request")
    assert (status, violated[prop]) == (1, None)
