"""The default run with nothing cached, each spec after an edit, and what symmetry could save."""

import gc
import io
import math
import shutil
import subprocess
import sys
import tarfile
import time

from model.compiler import compile_spec
from model.lang import loader
from model.run import caches, pool
from model.run.plan import Selection, plans
from tests.bench.measuring import ROOT, check, measure

RELEASED = "6436283"


def main(folder):
    shutil.rmtree(caches.home(), ignore_errors=True)
    cold = check()
    print(f"{'every spec, nothing cached':44}{cold}")
    against_the_release(folder)
    for source in loader.bundled():
        # The worst edit changes the machine code of every configuration, and the best of none.
        shutil.rmtree(caches.home() / "native", ignore_errors=True)
        print(f"{source.name + ', all code changed':44}{check(source.name)}")
        if source.name == "nixl-pull":
            print(f"{source.name + ', no code changed':44}{check(source.name)}")
    symmetry(cold.results)


def against_the_release(folder):
    """The time for each state, with the kernels cached."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return print(f"{RELEASED} is left out: it needs git, and the whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / RELEASED, filter="data")
    command = [sys.executable, "-m", "model.check", "--json"]
    measure(command, folder / RELEASED)
    costs = {RELEASED: measure(command, folder / RELEASED), "today": check()}
    each = {name: cost.wall / sum(explored(cost.results).values()) for name, cost in costs.items()}
    for name, cost in costs.items():
        print(
            f"{'every spec, kernels cached, ' + name:44}{cost}  {1e6 * each[name]:.1f} µs a state"
        )
    # In a fork, since a child's peak memory starts from that of this process.
    ((count, seconds),) = pool.run_tasks([pool.Task(translate_all, sys.exit)], 1)
    share = seconds / costs["today"].cpu
    ratio = each["today"] / each[RELEASED]
    print(f"  {ratio:.2f} times; limit: {share * ratio:.2f}, to translate {count} configurations")


def translate_all(_):
    jobs = [job for plan in plans(Selection(None, None, None, {}, None, [])) for job in plan.jobs]
    gc.set_threshold(100_000)  # As the command does.
    start = time.process_time()
    for job in jobs:
        compile_spec(job.spec, with_lemmas=False)
    return len(jobs), time.process_time() - start


def explored(results):
    return {
        (row["spec"], tuple(row["config"].items())): row["states"]
        for row in results
        if row["engine"] == "explore"
    }


def symmetry(results):
    """At best, n requests that are alike leave one state in n factorial."""
    sizes = explored(results)
    least, only_safety = 0, 0
    for (name, config), states in sizes.items():
        spec = loader.load(loader.find(name), dict(config))
        requests = max(len({each.arguments.get("r") for each in spec.actions} - {None}), 1)
        least += states // math.factorial(requests)
        only_safety += not spec.liveness
    print(f"{len(sizes)} configurations, {only_safety} of them without liveness")
    print(f"{sum(sizes.values()):,} states; with perfect symmetry, {least:,}")
