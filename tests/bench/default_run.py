"""The default run with nothing cached, each spec after an edit, and what symmetry could save."""

import gc
import io
import math
import shutil
import subprocess
import sys
import tarfile
import time

from model.lang import loader
from model.run import caches, pool
from model.run.plan import Engine, Selection, plans
from model.run.translations import translate
from tests.bench.measuring import ROOT, check, measure

RELEASED = "6436283"


def main(folder):
    shutil.rmtree(caches.home(), ignore_errors=True)
    cold = check()
    print(f"{'every spec, nothing cached':44}{cold}")
    against_the_release(folder)
    for source in loader.bundled():
        for kept in ("programs", "circuits"):
            shutil.rmtree(caches.home() / kept)
        print(f"{source.name + ', after an edit':44}{check(source.name)}")
        if source.name == "nixl-pull":
            print(f"{source.name + ', unchanged':44}{check(source.name)}")
    symmetry(cold.results)


def against_the_release(folder):
    """The time for each state, with the kernels and circuits cached."""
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
        print(f"{'every spec, cached, ' + name:44}{cost}  {1e6 * each[name]:.1f} µs a state")
    # In a fork, since a child's peak memory starts from that of this process.
    ((count, seconds),) = pool.run_tasks([pool.Task(search_all, sys.exit)], 1)
    share = seconds / costs["today"].cpu
    ratio = each["today"] / each[RELEASED]
    print(f"  {ratio:.2f} times; limit: {share * ratio:.2f}, for the {count} searches alone")


def search_all(_):
    """The time in searches and their cycles: no load, translation, comparison, proof or trace."""
    from model.engines.explore import Explorer  # Its memory stays in this fork.
    from model.engines.limits import Limits

    jobs = [job for plan in plans(Selection()) for job in plan.jobs if job.engine is Engine.EXPLORE]
    gc.set_threshold(100_000)  # As the command does.
    seconds = 0
    for job in jobs:
        explorer = Explorer(translate(job.spec, with_lemmas=False), Limits())
        start = time.process_time()
        explorer.search.run("", quietly=True)
        explorer.outcome()
        seconds += time.process_time() - start
    return len(jobs), seconds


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
