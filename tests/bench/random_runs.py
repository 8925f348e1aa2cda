"""How long random runs take to find known bugs, with no generated test.

A cured bug is put back in memory, and counts as found once a run breaks a property and the same
steps do not without the bug. An open one counts once a run meets its finding.
"""

import argparse
import contextlib
import functools
import logging
import random
import threading
import time
from dataclasses import dataclass, replace

import pytest

from gen.findings import installed
from gen.fuzz.branches import Branches
from gen.fuzz.machine import Campaign
from gen.run import loopback
from gen.run.deployments import judging, probing, replay, subjects
from model.run import command
from tests.contract import test_block_stores as stores
from tests.rig import sabotage
from tests.rig import test_nixl_deployments as nixl
from tests.rig import test_offloading_deployments as offloading


@dataclass(frozen=True)
class Bug:
    connector: str  # a label, or a class of tests/contract/block_store.py
    edits: tuple = ()
    finding: str | None = None


def _in_nixl(name):
    return Bug("nixl-pull", (nixl.PUT_BACK[name][1],))


def _in_offloading(name):
    return Bug(*offloading.PUT_BACK[name][:2])


BUGS = {  # The numbers are in vllm-project/vllm.
    "46014 a lookup ignores unfinished jobs": _in_offloading("a lookup ignores unfinished jobs"),
    "27074 a load reserves no blocks": _in_offloading("a load reserves no blocks"),
    "39702 a hit is not pinned": _in_offloading("a hit is not pinned"),
    "47021 D gives no expiry": _in_nixl("D gives no expiry"),
    "43996 a draft's block is handed off": _in_nixl("a draft's block is handed off"),
    "52232 a failure names only blocks": _in_nixl("a failure names only blocks"),
    "43509 samples wait out leases": Bug("nixl-pull", finding="samples-wait-out-leases"),
    "44250 keys omit the adapter": Bug("lmcache-mp", finding="lmcache-mp-keys-omit-adapter"),
    "53495 keys omit the salt": Bug("example", finding="example-ignores-salt"),
} | {f"block store {name}": Bug(name) for name in stores.MISTAKES}


@functools.cache
def _right_store():
    return probing.probed(subjects.of_user(stores.store("BlockStore"), installed.release()))


def _subjects(bug):
    """With the bug, and without."""
    if bug.connector in stores.MISTAKES:
        return replace(_right_store(), target=stores.store(bug.connector)), _right_store()
    subject = next(s for s in installed.by_name().values() if s.aliases[0] == bug.connector)
    return subject, subject


@contextlib.contextmanager
def _put_back(bug):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sabotage, "CLASSES", sabotage.CLASSES | nixl.CLASSES | offloading.CLASSES)
        for edit in bug.edits:
            sabotage.rewrite(patch, *edit)
        yield


def search(bug, is_steered, seed, limit):
    """The runs and the CPU seconds that it took, and what broke, or None after `limit` seconds."""
    subject, stock = _subjects(bug)
    campaign = Campaign(subject, (), Branches() if is_steered else None)
    source, runs, seconds = random.Random(seed), 0, 0
    while seconds < limit:
        began = time.process_time()
        with _put_back(bug):
            run = campaign.run(source)
        runs, seconds = runs + 1, seconds + time.process_time() - began
        if bug.finding in run.verdict.findings:
            return runs, seconds, "its finding"
        if run.verdict.unexpected and not bug.finding:
            case = replace(run.case, subject=stock)
            if not judging.judge(case, replay.run(case, stock.load())).outcome.is_failure:
                return runs, seconds, run.verdict.unexpected[0].property
    return runs, seconds, None


def main():
    parser = argparse.ArgumentParser("python -m tests.bench.random_runs", description=__doc__)
    add = parser.add_argument
    add("text", nargs="*", default=[""], help="only the bugs that have one of these in their name")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--seconds", type=float, default=120, help="of CPU for each search (default: %(default)s)")
    options = parser.parse_args()
    chosen = {name: bug for name, bug in BUGS.items() if any(t in name for t in options.text)}
    if not chosen:
        parser.error(f"no bug has such a name; there are: {'; '.join(BUGS)}")
    loopback.enter()
    logging.disable()
    threading.excepthook = lambda _: None  # Injected faults end some of vLLM's threads.
    print(f"{'runs and CPU seconds':42}{'steered':>11}{'':20}{'not steered':>11}")
    for name, bug in chosen.items():
        print(f"{name:42}", end="")
        if missing := _subjects(bug)[0].what_is_missing():
            print(missing)
            continue
        for is_steered in True, False:
            runs, seconds, broken = search(bug, is_steered, options.seed, options.seconds)
            print(f"{runs:4} {seconds:6.1f} {broken or 'not found':19}", end="", flush=True)
        print()
    return 0


if __name__ == "__main__":
    command.run(main)
