"""Mooncake's assumptions are wider than their windows, and no bug hides in the difference."""

import json

import pytest

from model import check


@pytest.fixture
def run(capsys):
    def new_violations(*arguments):
        status = check.main(["mooncake", "--json", "--jobs", "1", *arguments])
        results = json.loads(capsys.readouterr().out)["results"]
        violated = [r for r in results if r["verdict"] == "violated" and not r["finding"]]
        return status, {r["property"] for r in violated}

    return new_violations


@pytest.mark.parametrize(
    ("assumption", "scenario", "prop", "name", "old", "new"),
    [
        pytest.param(
            "PREFILL_ENDS_BY_LENGTH",
            "aborts",
            "BlocksFreed",
            "prefill.py",
            "return is_length_capped",
            "return is_length_capped or (s.routes[r].stops and not normally)",
            id="an aborted request with a stop token keeps its block",
        ),
        pytest.param(
            "CONNECTIONS_OUTLAST_WRITES",
            "layerwise",
            "NoCrash",
            "layerwise.py",
            '        say("P", f"drops the transfer of',
            "        pull = s.pulls[r]\n"
            "        s.history.crashed |= pull.patience is None and pull.target is not None\n"
            '        say("P", f"drops the transfer of',
            id="a cancelled prefill raises at a lost connection",
        ),
    ],
)
def test_a_bug_that_only_an_assumption_excludes_is_found(
    run, edit, assumption, scenario, prop, name, old, new
):
    edit(f"connectors/mooncake/{name}", old, new)
    prompt = ["--scenario", scenario, "--set", "STALLS=false"]
    assert run(*prompt, "--set", f"{assumption}=true") == (0, set())
    status, violated = run(*prompt)
    assert status == 1 and prop in violated


def test_a_pull_that_is_taken_late_and_then_queues_is_the_known_limit(run):
    assert run("--scenario", "queueing", "--set", "STALLS=true") == (0, set())
