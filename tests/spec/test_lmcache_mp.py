"""The lmcache-mp spec: what its fixes mend, and that each property can fail."""

import json
import shutil

import pytest

from model import check
from model.lang import loader

ANY_ABORT = [f"NO_ABORT_{when}=false" for when in ("BEFORE_ANSWER", "AFTER_ANSWER", "DURING_LOAD")]


@pytest.fixture
def violated(capsys):
    def run(scenario, *settings, release="lmcache-0.5.7.post1"):
        options = ["--release", release, "--scenario", scenario, "--json"]
        check.main(["lmcache-mp", *options, *(f"--set={each}" for each in settings)])
        results = json.loads(capsys.readouterr().out)["results"]
        assert {row["verdict"] for row in results} <= {"holds", "violated"}
        return {row["property"]: row["finding"] for row in results if row["verdict"] == "violated"}

    return run


def test_the_fixes_together_leave_only_what_an_expired_lock_does(violated):
    fixes = ["FINISH_FREES_LOCKS=whole-prompt", "LOAD_REPLACES_SENT=true"]
    assert violated("shared-prompt", *ANY_ABORT, "LOADS_BEFORE_EXPIRY=false", *fixes) == {
        "NoFailureWithoutFault": "late-load-takes-anothers-lock"
    }


def test_the_proposed_fix_also_cures_the_built_in_class(violated):
    exposed = ["shared-prompt", "NO_ABORT_AFTER_ANSWER=false"]
    assert violated(*exposed, release="0.35.0") == {"CleanAtRest": "lookup-locks-leak"}
    assert violated(*exposed, "FINISH_FREES_LOCKS=known-hit", release="0.35.0") == {}


def test_freeing_the_whole_prompt_needs_a_server_that_collects_the_job(violated):
    settings = ["NO_ABORT_BEFORE_ANSWER=false", "FINISH_FREES_LOCKS=whole-prompt"]
    assert violated("one-block", *settings, "FREE_FOLLOWS_SESSION=false").keys() == {"CleanAtRest"}


def test_a_blocking_lookup_has_no_window_before_its_answer(violated):
    assert violated("one-block", "NO_ABORT_BEFORE_ANSWER=false", release="0.35.0") == {}


@pytest.mark.parametrize(
    ("properties", "name", "old", "new"),
    [
        (
            {"BlocksFreed", "FreedWithoutTimeout"},
            "server.py",
            "store = Future.DONE",
            "block = None",
        ),
        ({"LoadedAgain"}, "connector.py", "if is_prefilling and", "if False and"),
        ({"RequestEnds"}, "server.py", "s.trackers[r].lookup = answer", "pass"),
    ],
)
def test_a_property_that_no_finding_breaks_can_fail(
    violated, tmp_path, monkeypatch, properties, name, old, new
):
    copy = tmp_path / "spec"
    shutil.copytree(loader.spec_folder(), copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)
    path = copy / "connectors" / "lmcache_mp" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    assert properties <= violated("one-block").keys()
