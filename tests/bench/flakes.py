"""Runs the generated tests shuffled, on more workers than cores, and counts the flakes."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gen.run.verdicts import Outcome, read_results
from model.run import pool
from tests.bench.measuring import ROOT

SEED = "KVSPEC_SHUFFLE_SEED"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    random.Random(os.environ[SEED]).shuffle(items)


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.flakes", description=__doc__)
    parser.add_argument("arguments", nargs="*", help="pytest's, after --")
    parser.add_argument("--rounds", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the first; default: %(default)s")
    options = parser.parse_args()
    outcomes, runs, flakes = {}, 0, 0
    for seed in range(options.seed, options.seed + options.rounds):
        for each in one_round(seed, options.arguments):
            # The suite passes, so a failure is a flake, as is any other verdict than before.
            is_other = outcomes.setdefault(each.test, each.outcome) is not each.outcome
            runs += each.outcome is not Outcome.NOT_APPLICABLE
            if each.outcome.is_failure or is_other:
                flakes += 1
                print(f"seed {seed}: {each.test}: {each.outcome}: {each.detail}", flush=True)
    bound = f", so under {3 / runs:.2%} at 95% confidence" if not flakes else ""
    print(f"{flakes} flakes in {runs:,} test runs{bound}")
    return bool(flakes)


def one_round(seed, arguments):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "results")
        command = [sys.executable, "-m", "pytest", "tests/generated", "-q", "-p", __spec__.name]
        command += [f"-n{pool.cores() + 1}", f"--kv-results={out}", *arguments]
        subprocess.run(command, cwd=ROOT, env=os.environ | {SEED: str(seed)})
        results, has_ended = read_results(out)
    if not has_ended:
        sys.exit(f"the round with seed {seed} did not come to its end")
    return results


if __name__ == "__main__":
    sys.exit(main())
