"""A deep and narrow graph, and the same in SPIN."""

import shutil

from tests.bench import peers
from tests.bench.measuring import check


def main(folder, steps=10_000_000):
    cost = check("tests/bench/counter.py", f"--set=N={steps}")
    print(f"a counter to {steps:,}       {cost}")
    if shutil.which("spin") and shutil.which("gcc"):
        peer = peers.spin_counter(steps, folder)
        print(f"in SPIN, the search           {peer}  {peer.wall / cost.wall:.1f} times as long")
        print("  limit: one state at a time, each with a pass over the gates and a cache miss")
