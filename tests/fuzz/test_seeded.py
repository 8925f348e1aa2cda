"""The same random runs every time. `python -m gen.fuzz` makes many more."""

import random

import pytest

from gen.findings import installed
from gen.fuzz.machine import Campaign
from gen.run.deployments import shrink

# What a seed draws depends on Hypothesis's version, so runs go on until they have reached enough.
FEWEST_RUNS, MOST_RUNS = 3, 200
MUST_REACH = {"a load", "a request is served", "router.abort"}


@pytest.mark.parametrize("name", ["nixl-pull", "offloading", "contract"])
def test_random_runs_break_no_property(name):
    campaign, seen = Campaign(installed.by_name()[name]), set()
    for seed in range(MOST_RUNS):
        run = campaign.run(random.Random(seed))
        assert not run.verdict.outcome.is_failure, "\n".join(
            [run.verdict.detail, *shrink.as_test(run.case)]
        )
        seen |= run.seen
        if seed + 1 >= FEWEST_RUNS and seen >= MUST_REACH:
            break
    assert seen >= MUST_REACH
