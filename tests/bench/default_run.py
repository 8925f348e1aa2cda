"""The default run with nothing cached, each spec after an edit, and what symmetry could save."""

import math
import shutil

from model.lang import loader
from model.run import caches
from tests.bench.measuring import check


def main():
    shutil.rmtree(caches.home(), ignore_errors=True)
    cold = check()
    print(f"{'every spec, nothing cached':44}{cold}  (target: 60 s)")
    for source in loader.bundled():
        # The worst edit changes the machine code of every configuration, and the best of none.
        shutil.rmtree(caches.home() / "native", ignore_errors=True)
        print(f"{source.name + ', all code changed':44}{check(source.name)}  (target: 10 s)")
        if source.name == "nixl-pull":
            print(f"{source.name + ', no code changed':44}{check(source.name)}")
    symmetry(cold.results)


def symmetry(results):
    """At best, n requests that are alike leave one state in n factorial."""
    explored = {
        (row["spec"], tuple(row["config"].items())): row["states"]
        for row in results
        if row["engine"] == "explore"
    }
    least, only_safety = 0, 0
    for (name, config), states in explored.items():
        spec = loader.load(loader.find(name), dict(config))
        requests = max(len({each.arguments.get("r") for each in spec.actions} - {None}), 1)
        least += states // math.factorial(requests)
        only_safety += not spec.liveness
    print(f"{len(explored)} configurations, {only_safety} of them without liveness")
    print(f"{sum(explored.values()):,} states; with perfect symmetry, {least:,}")
