"""python -m gen.fuzz: drives the real engines at random, and writes each failure as a test."""

import argparse
import itertools
import logging
import math
import random
import sys
import time
from collections import Counter
from pathlib import Path

from tabulate import tabulate

from gen.findings import installed
from gen.fuzz import failures
from gen.fuzz.branches import Branches
from gen.fuzz.machine import WORLDS, Campaign
from gen.rig.errors import RigError
from gen.run import loopback
from gen.run.deployments.subjects import Subject
from gen.run.releases import TableError
from gen.run.verdicts import Outcome, Status
from model.lang.errors import UsageError, unknown
from model.run import command

RUNS = 10  # for each seed


class _Hunt:
    """Gives each seed to one connector, and more of them to one that still finds new branches."""

    def __init__(self, campaigns: list[Campaign], branches: Branches, out: Path) -> None:
        self.outcomes = {each: Counter[Outcome]() for each in campaigns}
        self._branches, self._out = branches, out
        self._gains: dict[Campaign, int] = {}  # in its latest seed
        self._reported: set[object] = set()

    def try_seed(self, seed: int) -> None:
        source, before = random.Random(seed), self._branches.count
        untried = [each for each in self.outcomes if each not in self._gains]
        weights = [math.sqrt(gain + 1) for gain in self._gains.values()]
        campaign = untried[0] if untried else source.choices([*self._gains], weights)[0]
        for number in range(RUNS):
            self._run(campaign, source, f"seed {seed} run {number}")
        gain = self._gains[campaign] = self._branches.count - before
        print(f"seed {seed}: {campaign.subject.name}, {gain} new branches", flush=True)

    def _run(self, campaign: Campaign, source: random.Random, name: str) -> None:
        run, subject = campaign.run(source), campaign.subject.name
        self.outcomes[campaign][run.verdict.outcome] += 1
        if not run.verdict.outcome.is_failure:
            return
        kind = subject, failures.kind_of(run) if run.verdict.unexpected else run.verdict.detail
        if kind in self._reported:
            return
        self._reported.add(kind)
        print(f"{name}: {subject}: {[*run.verdict.unexpected, run.verdict.detail][0]}", flush=True)
        name = f"{campaign.subject.aliases[0]} {name}"
        path = failures.write_test(self._out, name, run.case)  # Shrinking may be interrupted.
        if run.verdict.unexpected:
            failures.write_test(self._out, name, failures.shrunk(campaign, run))
        print(f"wrote {path}", flush=True)


def _chosen(names: list[str], without: list[str]) -> list[Subject]:
    subjects = list(installed.by_name().values())
    aliases = {alias: None for each in subjects for alias in each.aliases}
    assumptions = [name for each in subjects for name in WORLDS[each.connector].assumptions]
    for what, given, known in ("connector", names, aliases), ("assumption", without, assumptions):
        if wrong := [name for name in given if name not in known]:
            raise UsageError(unknown(what, wrong[0], known))
    if names:
        return [each for each in subjects if {*names} & {*each.aliases}]
    return [each for each in subjects if {*without} <= {*WORLDS[each.connector].assumptions}]


def _report(hunt: _Hunt) -> None:
    seen = sum((each.seen for each in hunt.outcomes), Counter[str]())
    print("Runs that reached each step, choice, window, event and known finding:")
    print(tabulate([(n, name) for name, n in sorted(seen.items())], tablefmt="plain"))
    shown = (Outcome.PASSES, Outcome.REPRODUCED, Outcome.NOT_RUN, Outcome.DISAGREES, Outcome.ERROR)
    rows = [
        (each.subject.name, each.runs, each.steps, each.seen["a load"], *map(counts.get, shown))
        for each, counts in hunt.outcomes.items()
    ]
    headers = ["", "runs", "steps", "loaded", "passed", "known", "not shown", "failed", "errors"]
    print(tabulate(rows, headers, tablefmt="plain"))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m gen.fuzz", description=__doc__)
    add = parser.add_argument
    add("connector", nargs="*", help="as for --kv-connector; default: all that can run")
    add("--minutes", type=float, default=30, metavar="N", help="default: %(default)s")
    add("--seed", type=int, metavar="S", help="the first of consecutive seeds; default: random")
    add("--out", type=Path, default=Path("build/fuzz"), metavar="DIR", help="default: %(default)s")
    add("--without", action="append", default=[], metavar="ASSUMPTION", help="may be repeated")
    options = parser.parse_args(arguments)
    if not 0 < options.minutes < math.inf:
        raise UsageError("--minutes must be a positive number")
    loopback.enter()  # for Mooncake
    logging.disable(logging.CRITICAL)  # vLLM logs every injected fault.
    campaigns, branches, is_partial = [], Branches(), False
    for subject in _chosen(options.connector, options.without):
        try:
            if missing := subject.what_is_missing():
                print(f"left out: {missing}", file=sys.stderr)
                is_partial |= not {*subject.aliases[:2]}.isdisjoint(options.connector)
            else:
                campaigns.append(Campaign(subject, options.without, branches))
        except RigError as error:
            print(f"not shown: {error}", file=sys.stderr)
            is_partial = True
    if not campaigns:
        return Status.NOT_SHOWN
    first = random.randrange(10**6) if options.seed is None else options.seed
    hunt = _Hunt(campaigns, branches, options.out)
    deadline = time.monotonic() + 60 * options.minutes
    for seed in itertools.count(first):
        hunt.try_seed(seed)
        if time.monotonic() > deadline:
            break
    _report(hunt)
    total = sum(hunt.outcomes.values(), Counter[Outcome]())
    print(f"seeds {first} to {seed}: {total.total()} runs, {branches.count} branches")
    if total[Outcome.DISAGREES]:
        return Status.SHOWN_WRONG
    is_judged = all(
        counts[Outcome.PASSES] + counts[Outcome.REPRODUCED]
        and (each.seen["a load"] or "saves" in each.subject.suits)
        for each, counts in hunt.outcomes.items()
    )
    return (
        Status.NOT_SHOWN
        if is_partial or total[Outcome.ERROR] or not is_judged
        else Status.SHOWN_RIGHT
    )


if __name__ == "__main__":
    command.run(main, TableError)
