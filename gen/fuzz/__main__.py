"""Drives the real engines at random, and writes each failure as a test."""

import argparse
import contextlib
import logging
import math
import random
import signal
import sys
import time
from pathlib import Path

from gen.findings import installed
from gen.fuzz.machine import WORLDS
from gen.fuzz.watching import Watcher
from gen.rig import loading
from gen.rig.contract import target
from gen.rig.errors import RigError
from gen.run import loopback
from gen.run.deployments import subjects
from gen.run.deployments.subjects import Subject
from gen.run.releases import TableError
from gen.run.verdicts import Status
from model.lang.errors import UsageError, unknown
from model.run import command


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("gen.fuzz", __doc__)
    add = parser.add_argument
    add("connector", nargs="*", help="as for --kv-connector; default: all that can run")
    add("--minutes", type=float, default=30, metavar="N", help="default: %(default)s")
    add("--seed", type=int, metavar="S", help="the first of consecutive seeds; default: random")
    add("--out", type=Path, default=Path("build/fuzz"), metavar="DIR", help="default: %(default)s")
    add("--without", action="append", default=[], metavar="ASSUMPTION", help="may be repeated")
    add("--kv-transfer-config", metavar="JSON", help="drive this connector, and no other")
    add("--kv-adapter", metavar="MODULE:CLASS", help="gives the runs control of it")
    add("--kv-timeout", metavar="SECONDS", type=float, default=target.DEFAULT_TIMEOUT_SECONDS,
        help="how long to wait for a hook or a transfer (default: %(default)g)")  # fmt: skip
    return parser


def _chosen(options: argparse.Namespace) -> list[Subject]:
    names, without = options.connector, options.without
    try:
        users = target.parse(options.kv_transfer_config, options.kv_adapter, options.kv_timeout)
    except RigError as error:
        raise UsageError(str(error)) from None
    if options.kv_transfer_config is not None or options.kv_adapter:
        if names or without:
            raise UsageError("with a connector of your own, name no other, and no assumption")
        return [subjects.of_user(users, installed.release())]
    every = subjects.built_in(installed.release(), options.kv_timeout)
    aliases = {alias: None for each in every for alias in each.aliases}
    assumptions = [name for each in every for name in WORLDS[each.connector].assumptions]
    for what, given, known in ("connector", names, aliases), ("assumption", without, assumptions):
        if wrong := [name for name in given if name not in known]:
            raise UsageError(unknown(what, wrong[0], known))
    if names:
        return [each for each in every if {*names} & {*each.aliases}]
    return [each for each in every if {*without} <= {*WORLDS[each.connector].assumptions}]


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if not 0 < options.minutes < math.inf:
        raise UsageError("--minutes must be a positive number")
    deadline = time.monotonic() + 60 * options.minutes
    loopback.enter()  # for Mooncake
    chosen, is_partial = [], False
    for subject in _chosen(options):
        if missing := subject.what_is_missing():
            print(f"left out: {missing}", file=sys.stderr)
            is_partial |= not {*subject.aliases[:2]}.isdisjoint(options.connector)
        else:
            chosen.append(subject)
    if not chosen:
        return Status.NOT_SHOWN
    logging.disable(logging.CRITICAL)  # vLLM logs every injected fault.
    with contextlib.suppress(ImportError, RigError):  # Each connector's start then says so.
        loading.import_vllm()
    first = random.randrange(10**6) if options.seed is None else options.seed
    print(f"the first seed is {first}", flush=True)
    watcher = Watcher(chosen, options.out, options.kv_timeout)
    try:
        watcher.watch(first, options.without, deadline)
    finally:
        watcher.tally.report()
        sys.stdout.flush()
    return watcher.tally.status or (Status.NOT_SHOWN if is_partial else Status.SHOWN_RIGHT)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command.run(main, TableError)
