"""Writes a spec as TLA+ modules, each with its config for TLC."""

import argparse
from pathlib import Path

from model.check import parse_setting, settings_of
from model.compiler import compile_spec
from model.export.module import HEADER, Module
from model.export.text import Names
from model.lang.errors import UsageError, unknown
from model.lang.outcome import NO_DEADLOCK
from model.run import command, files
from model.run.plan import Selection, plans


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("model.export", __doc__)
    add = parser.add_argument
    add("spec", metavar="SPEC", help="a spec's name, or FILE.py")
    add("--out", type=Path, required=True, metavar="DIR", help="write the files here")
    add("--release", action=command.Once, metavar="R", help="to model (default: the newest)")
    add("--scenario", action=command.Once, metavar="NAME", help="export this scenario only")
    add("--set", action="append", default=[], type=parse_setting, metavar="NAME=VALUE",
        help="change a parameter, a switch or an assumption; may be repeated")  # fmt: skip
    add("--property", action="append", default=[], metavar="NAME",
        help=f"have TLC check only this, or {NO_DEADLOCK}; may be repeated")  # fmt: skip
    return parser


def _is_foreign(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(HEADER)) != HEADER.encode()
    except OSError:
        return path.is_dir() or path.is_file()


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if not options.spec:
        raise UsageError("name the spec to export")
    settings = settings_of(options.set)
    (plan,) = plans(Selection(options.spec, options.release, options.scenario, settings))
    jobs = [job for job in plan.jobs if job.is_scenario]
    known = dict.fromkeys([*(name for job in jobs for name in job.spec.properties), NO_DEADLOCK])
    for name in options.property:
        if name not in known:
            raise UsageError(unknown("property", name, known))
    names, texts = Names(), {}
    for job in jobs:
        name = names.new(f"{job.spec.name} {job.scenario or ''}")
        title = [job.spec.name, job.release, job.scenario and f"scenario {job.scenario}"]
        module = Module(compile_spec(job.spec), name, " ".join(filter(None, title)))
        texts[f"{name}.tla"] = module.text
        texts[f"{name}.cfg"] = module.config(options.property or known)
    for name in texts:
        if _is_foreign(options.out / name):
            raise UsageError(f"{options.out / name} was not exported; choose another --out")
    files.write_all(options.out, texts)
    print(*(options.out / name for name in texts), sep="\n")
    return 0


if __name__ == "__main__":
    command.run(main)
