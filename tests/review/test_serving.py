"""What the review makes of the results of real servers."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from gen.review import serving
from gen.review.child import Stopped

RUNNER = "vllm.v1.worker.gpu.model_runner"
PASSES, HANGS = ("passes", None), ("error", "the server did not come to `turn`")
SKIPPED = ("not run", "a was to have a load")
WRONG = ("disagrees", "RightKV is broken in the decode worker at step 3")
LEAKS = ("disagrees", "BlocksFreed is broken in the prefill scheduler at rest")


def review(tmp_path, *runs, module=RUNNER, head=b"kv_connector = 2", end="null"):
    """Each run gives the outcome of the one test, or None if it was not collected."""
    runs = list(runs)

    def run(command, out):
        result = runs.pop(0)
        row = result and {"test": "t/f.py::t", "outcome": result[0], "detail": result[1]}
        out.write_text((json.dumps(row | {"finding": None}) + "\n" if row else "") + end)

    def tree(text):
        return SimpleNamespace(modules=["vllm.entrypoints.cli.main"], texts={module: text})

    python = SimpleNamespace(python=Path("python"))
    child = SimpleNamespace(folder=tmp_path, run=run)
    runner = SimpleNamespace(only="", tests="t", interpreter=python, child=lambda _: child)
    diff = SimpleNamespace(changed=[module], base=tree(b"kv_connector = 1"), head=tree(head))
    return serving.run(runner, diff, [])


def test_a_property_that_only_the_head_breaks_twice_is_newly_broken(tmp_path):
    with pytest.raises(Stopped, match="BlocksFreed") as stop:
        review(tmp_path, LEAKS, PASSES, LEAKS)
    assert stop.value.broken


@pytest.mark.parametrize(
    "runs",
    [
        (LEAKS, PASSES, PASSES),
        (LEAKS, PASSES, HANGS),
        (LEAKS, PASSES, WRONG),
        (LEAKS, None),
        (HANGS, PASSES),
        (HANGS, HANGS),
        (SKIPPED, PASSES),
        (LEAKS, SKIPPED),
        (LEAKS, HANGS),
        (WRONG, LEAKS),
    ],
)
def test_any_other_failure_is_not_shown(tmp_path, runs):
    assert list(review(tmp_path, *runs).lost) == ["f.py::t"]


def test_a_run_of_no_test_shows_nothing(tmp_path):
    assert review(tmp_path, None).lost


def test_what_the_base_fails_too_is_not_the_changes_fault(tmp_path):
    result = review(tmp_path, LEAKS, LEAKS)
    assert (result.lost, list(result.failed_before)) == ({}, ["f.py::t"])


def test_a_run_that_is_cut_short_shows_nothing(tmp_path):
    assert review(tmp_path, PASSES).passed == ["f.py::t"]
    with pytest.raises(Stopped, match="did not come to their end") as stop:
        review(tmp_path, PASSES, end="")
    assert not stop.value.broken


@pytest.mark.parametrize(
    "change", [{"head": b"kv_connector = 1  # one"}, {"module": "vllm.v1.core.sched.scheduler"}]
)
def test_no_server_starts_for_a_comment_or_for_what_the_rig_runs(tmp_path, change):
    assert review(tmp_path, **change) is None
