"""Draws mutants of the installed vLLM, runs a connector's tests on each, and prints the score."""

import argparse
import math
from pathlib import Path

from model.lang.errors import UsageError
from model.run import command
from tests.bench.mutation import mutants, report, results, scope, selection
from tests.bench.mutation.suite import ROOT, Suite
from tests.bench.mutation.verdicts import CAUGHT

GENERATED, RANDOM = str(ROOT / "tests/generated"), str(Path(__file__).with_name("random_runs.py"))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tests.bench.mutation", description=__doc__)
    add = parser.add_argument
    add("tests", nargs="*", help="pytest's arguments, after --")
    add("--connector", choices=scope.CONNECTORS, default="nixl", help="default: %(default)s")
    add("--random-only", action="store_true", help="leave the generated tests out")
    add("--left-out", action="store_true", help="only the tests that a review of it would not run")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--count", type=int, default=100, help="default: %(default)s")
    add("--only", action="append", metavar="TEXT", help="no draw: those whose id has this text")
    add("--jobs", type=int, default=1, help="mutants at a time; default: %(default)s")
    add("--seconds", type=float, default=math.inf, help="of CPU for a mutant; default: no limit")
    add("--out", type=Path, default=Path("build/mutation"), metavar="DIR",
        help="default: %(default)s")  # fmt: skip
    add("--survivors", action="store_true", help="run again those that were not caught")
    add("--list", action="store_true", help="print the mutants, and run nothing")
    options = parser.parse_args(arguments)
    if min(options.count, options.jobs, options.seconds) < 1:
        raise UsageError("--count, --jobs and --seconds must be at least 1")
    tests = options.tests
    if options.random_only:  # The generated tests' conftest.py would have brought the plugin.
        tests = ["-p", "gen.rig.plugin", RANDOM, *tests]
    everything = mutants.mutants(options.connector)
    if options.only:
        drawn = [each for each in everything if any(text in each.id for text in options.only)]
        if not drawn:
            raise UsageError("no mutant's id has that text; --list --only . prints them all")
    else:
        drawn = mutants.draw(everything, options.seed, options.count)
    if options.list:
        print(*(f"{mutant.id}  {mutant.site.text}" for mutant in drawn), sep="\n")
        return 0
    draw = "only" if options.only else f"seed-{options.seed}"
    kind = "-random" if options.random_only else "-left-out" if options.left_out else ""
    path = options.out / f"{options.connector}{kind}-{draw}.jsonl"
    done = {
        name
        for name, result in results.read(path).items()
        if result.kind in CAUGHT or not options.survivors
    }
    if pending := [mutant for mutant in drawn if mutant.id not in done]:
        try:
            options.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make {options.out}: {error.strerror}") from None
        specs = scope.CONNECTORS[options.connector].specs
        only = selection.left_out(pending, specs) if options.left_out else None
        suite = Suite(pending, everything, specs, path, options.jobs, options.seconds, only)
        suite.run(tests or ([GENERATED] if only else [GENERATED, RANDOM]))
    else:
        print("Nothing ran: this is a saved score, for the suite as it was. Use another --out.")
    print(f"{len(drawn)} of {len(everything)} mutants; results are in {path}")
    print(*report.lines(drawn, results.read(path)), sep="\n")
    return 0


if __name__ == "__main__":
    command.run(main)
