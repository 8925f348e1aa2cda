"""Checks every spec, or one."""

import argparse
import contextlib
import dataclasses
import json
import os
import re
import sys
from pathlib import Path

from model.lang.errors import UsageError
from model.run import command, files, pool
from model.run.plan import Engine, Selection, plans
from model.run.report import report
from model.run.results import Checked, exit_status
from model.tours import saved
from model.traces import itf

MAX_THREADS = 8  # They take turns to number what they find, and each has a batch of several MiB.
_EPILOG = """exit status: 0 nothing but known findings; 1 a new violation, or a known one that no
longer shows; 2 bad usage or spec; 3 not shown"""


def parse_setting(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def settings_of(given: list[tuple[str, str]]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for name, value in given:
        if settings.setdefault(name, value) != value:
            raise UsageError(f"{name} is set to both {settings[name]} and {value}")
    return settings


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?B?)?", text.upper())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 4G, not {text!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or "M"))


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("model.check", __doc__, _EPILOG)
    add = parser.add_argument
    add("spec", nargs="?", metavar="SPEC", help="a spec's name, or FILE.py (default: all)")
    add("--release", action=command.Once, metavar="R", help="to model (default: the newest)")
    add("--scenario", action=command.Once, metavar="NAME", help="check this scenario only")
    add("--set", action="append", default=[], type=parse_setting, metavar="NAME=VALUE",
        help="change a parameter, a switch or an assumption; may be repeated")  # fmt: skip
    add("--property", action="append", default=[], metavar="NAME",
        help="check only this, or NoDeadlock; may be repeated")  # fmt: skip
    add("--engine", choices=list(map(str, Engine)), help="default: explore, and the spec's proofs")
    add("--depth", type=command.count, default=12, metavar="N", help="steps for bmc (default: 12)")
    add("--max-states", type=command.count, metavar="N", help="stop a search at this many states")
    add("--max-memory", type=_size, default="4G", metavar="SIZE",
        help="stop a check at this much memory; a bare number is MiB (default: 4G)")  # fmt: skip
    add("--max-seconds", type=command.count, metavar="N",
        help="stop after this long (default: 120 for z3 and for initial states)")  # fmt: skip
    add("--json", action="store_true", help="print the results as JSON")
    add("--out", type=Path, metavar="DIR", help="save the traces here")
    add(
        "--tours", type=Path, metavar="DIR", help="choose each scenario's tours, and save them here"
    )
    add("--jobs", type=command.count, metavar="N",
        help="checks at a time, and threads in a large one (default: by the cores)")  # fmt: skip
    add("--ray", metavar="ADDRESS", help="run the checks on the Ray cluster at this HOST:PORT")
    return parser


def _check(options: argparse.Namespace) -> list[Checked]:
    engine = options.engine and Engine(options.engine)
    settings = settings_of(options.set)
    selection = Selection(
        options.spec, options.release, options.scenario, settings, engine, options.property
    )
    planned = plans(selection)
    # numpy and LLVM take a while to import: bad input is answered first.
    from model.engines.limits import Limits
    from model.run.runner import Options, run_plans

    states = min(options.max_states or Limits.states, Limits.states)
    # Ray lends a check one core.
    threads = 1 if options.ray else min(options.jobs or pool.cores(), MAX_THREADS)
    limits, tours = (
        Limits(states, options.max_memory, threads, options.max_seconds),
        bool(options.tours),
    )
    return run_plans(planned, Options(limits, options.depth, options.jobs, tours, options.ray))


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    for folder in (options.out, options.tours):
        if folder and folder.exists() and not folder.is_dir():
            raise UsageError(f"cannot write to {folder}: not a folder")
    if options.tours and options.engine not in (None, Engine.EXPLORE):
        raise UsageError("--tours needs the graph of states, which only --engine explore has")
    with contextlib.redirect_stdout(sys.stderr):  # A spec's own prints must not spoil the JSON.
        checked = _check(options)
    results = [result for each in checked for result in each.results]
    if options.json:
        document = {"results": [dataclasses.asdict(result) for result in results]}
        if options.tours:
            measured = (each.tour_coverage for each in checked)
            document["tours"] = [dataclasses.asdict(each) for each in measured if each]
        print(json.dumps(document))
    else:
        print(report(checked, in_full=bool(options.spec or options.set or options.scenario)))
    if options.out:
        found = (trace for each in checked for trace in each.traces)
        files.write_all(options.out, {t.id + itf.SUFFIX: itf.dumps(t) for t in found})
    if options.tours:
        chosen = (tours for each in checked for tours in each.tours)
        files.write_all(options.tours, {t.id + saved.SUFFIX: saved.dumps(t) for t in chosen})
    return exit_status(results)


if __name__ == "__main__":
    # Nothing here multiplies matrices, and the threads that numpy starts for that spin at first.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    command.run(main)
