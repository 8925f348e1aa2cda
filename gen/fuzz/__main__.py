"""python -m gen.fuzz: drives the real engines at random, and writes each failure as a test."""

import argparse
import logging
import math
import random
import sys
import time
import traceback
from pathlib import Path

from tabulate import tabulate

from gen.fuzz.failures import find, write_test
from gen.fuzz.machine import Campaign
from gen.fuzz.nixl_pull import NixlPull
from gen.fuzz.shrink import shrink
from gen.rig import loading
from gen.rig.errors import RigError
from gen.run import releases
from model.lang.errors import UsageError, unknown
from model.run import command

WORLDS = {world.spec: world for world in (NixlPull,)}
EXAMPLES = 40  # for each seed


def _try_seed(campaign: Campaign, seed: int, out: Path) -> bool:
    if not (failure := find(campaign, seed, EXAMPLES)):
        return False
    print(f"seed {seed}: {failure.violations[0]}", flush=True)
    write_test(out, f"seed {seed}", failure)  # In case shrinking is interrupted.
    print(f"wrote {write_test(out, f'seed {seed}', shrink(campaign, failure))}", flush=True)
    return True


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m gen.fuzz", description=__doc__)
    add = parser.add_argument
    add("spec", nargs="?", choices=WORLDS, default=NixlPull.spec)
    add("--minutes", type=float, default=30, metavar="N", help="default: %(default)s")
    add("--seed", type=int, metavar="S", help="the first of consecutive seeds; default: random")
    add("--out", type=Path, default=Path("build/fuzz"), metavar="DIR", help="default: %(default)s")
    add("--without", action="append", default=[], metavar="ASSUMPTION", help="may be repeated")
    options = parser.parse_args(arguments)
    world = WORLDS[options.spec]
    if not 0 < options.minutes < math.inf:
        raise UsageError("--minutes must be a positive number")
    for name in options.without:
        if name not in world.assumptions:
            raise UsageError(unknown("assumption", name, world.assumptions))
    if not (installed := releases.installed("vllm")):
        raise UsageError('vLLM is not installed: run `make test`, or install ".[vllm]"')
    if installed != (newest := releases.table().newest):
        print(f"These are the assumptions of {newest}: {installed} may show known findings.")
    logging.disable(logging.ERROR)  # vLLM logs every injected fault.
    try:
        campaign = Campaign(world, loading.load(world.spec), frozenset(options.without))
    except RigError as error:
        print(f"not shown: {error}", file=sys.stderr)
        return 3
    first = seed = random.randrange(10**6) if options.seed is None else options.seed
    deadline, failures, errors = time.monotonic() + 60 * options.minutes, 0, 0
    while seed == first or time.monotonic() < deadline:
        try:
            failures += _try_seed(campaign, seed, options.out)
        except (Exception, RigError):  # One seed must not cost the others their summary.
            errors += 1
            print(f"seed {seed}: an error, and no verdict\n{traceback.format_exc()}", flush=True)
        print(f"seed {seed}: {campaign.examples} examples so far", flush=True)
        seed += 1
    print("Examples that reached each step, setting, window and event:")
    print(tabulate([(n, name) for name, n in sorted(campaign.seen.items())], tablefmt="plain"))
    print(
        f"seeds {first} to {seed - 1}: {campaign.examples} examples, {campaign.steps} steps, "
        f"{failures} failures, {errors} errors"
    )
    return 1 if failures else 3 if errors else 0


if __name__ == "__main__":
    command.run(main, releases.TableError)
