"""The same random runs every time. `python -m gen.fuzz` makes many more."""

import os
from pathlib import Path

from gen.fuzz.failures import find, write_test
from gen.fuzz.machine import Campaign
from gen.fuzz.nixl_pull import NixlPull
from gen.fuzz.shrink import shrink
from gen.rig.journal import PropertyViolation

# What a seed draws depends on Hypothesis's version, so runs go on until they have reached enough.
FEWEST_RUNS, MOST_RUNS = 32, 400
MUST_REACH = {
    "AbortInLastForwardPass",
    "a preemption in a step of decode",
    "a request fails",
    "a request is served",
    "an abort while loading on decode",
    "async_scheduling=both",
    "decode_ranks=2",
    "network.fail_transfer",
    "no fault, so that all properties are judged",
    "prefill_ranks=2",
    "wait",
}


def test_random_runs_break_no_property(vllm_is_loaded):
    campaign = Campaign(NixlPull, vllm_is_loaded)
    for seed in range(MOST_RUNS):
        if failure := find(campaign, seed, 1):
            note = "not shrunk"
            if os.environ.get("KVSPEC_FUZZ_SHRINK") != "0":
                failure = shrink(campaign, failure)
                note = f"wrote {write_test(Path('build/fuzz'), f'seed {seed}', failure)}"
            error = PropertyViolation(failure.violations, failure.world.cluster.journal.steps)
            error.add_note(note)
            raise error
        if campaign.examples >= FEWEST_RUNS and campaign.seen.keys() >= MUST_REACH:
            break
    assert campaign.seen.keys() >= MUST_REACH
