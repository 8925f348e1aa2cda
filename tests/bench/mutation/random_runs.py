"""The benchmark's random runs: a test for each seed, so that a mutant gets those that reach it."""

import random

import pytest

from gen.findings import installed
from gen.fuzz.machine import Campaign
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation
from tests.bench.mutation import scope

SEEDS = 100  # for each spec
SPECS = [
    pytest.param(spec, marks=pytest.mark.connector(spec))
    for connector in scope.CONNECTORS.values()
    for spec in connector.specs
]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("spec", SPECS)
def test_a_random_run(spec, seed):
    run = Campaign(installed.by_name()[spec]).run(random.Random(seed))
    if run.verdict.unexpected:
        raise PropertyViolation(run.verdict.unexpected, run.record.steps)
    if run.verdict.outcome.is_failure:
        raise RigError(run.verdict.detail)
