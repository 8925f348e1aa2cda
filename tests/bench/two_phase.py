"""Two-phase commit: how time and memory grow, and the same model in SPIN and TLC."""

import shutil

from model.run import pool
from tests.bench import peers
from tests.bench.measuring import check

REPEATS = 3  # of a run that takes seconds; the quickest counts


def ours(n, *options):
    arguments = ["tests/classics/two_phase.py", f"--set=N={n}", *options]
    runs = [check(*arguments) for _ in range(REPEATS if n < 10 else 1)]
    cost = min(runs, key=lambda each: each.wall)
    return cost, cost.results[0]["states"], cost.results[0]["seconds"]


def main(folder, jar, largest):
    """SPIN gets one manager fewer than `largest`, and TLC two."""
    runs = {n: ours(n) for n in (3, largest - 2, largest - 1, largest)}
    for n, (cost, states, seconds) in runs.items():
        each = f"{1e9 * seconds / states:5.0f} ns and {cost.peak / states:4.0f} bytes a state"
        print(f"N={n:<2} {states:10,} states  {cost}  check {seconds:5.2f} s  {each * (n > 3)}")

    cost, states, seconds = runs[largest - 1]
    alone, _, seconds_alone = ours(largest - 1, "--jobs=1")
    print(f"N={largest - 1} with --jobs 1      {alone}  check {seconds_alone:5.2f} s")
    start = runs[3][0].wall
    speeds = f"{alone.wall / cost.wall:.2f} times as fast as one, and {seconds_alone / seconds:.2f}"
    at_best = alone.wall / (start + (alone.wall - start) / pool.cores())
    print(f"  {pool.cores()} cores are {speeds} in the check alone")
    print(f"  limit: {at_best:.2f}, as starting takes {start:.2f} s on one core")
    if shutil.which("spin") and shutil.which("gcc"):
        peer = peers.spin(largest - 1, states, folder)
        print(f"N={largest - 1} in SPIN, the search {peer}")
        ratios = f"{peer.wall / cost.wall:.1f} times, and {peer.wall / alone.wall:.1f} on one core"
        print(f"  against the whole command: {ratios}")
        print(f"  limit: {peer.wall / alone.wall * at_best:.1f}, at today's cost for each state")
    else:
        print("SPIN is left out: it needs spin and gcc")

    cost, states, seconds = runs[largest - 2]
    if jar:
        peer = peers.tlc(largest - 2, states, folder, jar, pool.cores())
        print(f"N={largest - 2} in TLC, all cores   {peer}")
        ratios = f"{peer.wall / cost.wall:.1f} times; the check alone: {peer.wall / seconds:.1f}"
        print(f"  against the whole command: {ratios}")
    else:
        print("TLC is left out: it needs --tla2tools")
