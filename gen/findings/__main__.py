"""Saves and checks the findings that only a deployment shows."""

import argparse
from pathlib import Path

from gen.findings import checking, saving
from gen.run import loopback
from gen.run.releases import TableError
from model.run import command
from model.run.command import count

_EPILOG = """exit status: 0 saved, or each finding shows and its patch cures it; 1 one does not;
2 bad usage; 3 not shown"""


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("gen.findings", __doc__, _EPILOG)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("save", help="shrink a failing test, and save that").add_argument
    add("name", metavar="NAME", help="of the finding")
    add("test", metavar="FILE::TEST", help="as pytest names it: the sample's, or your own")
    add("--folder", type=Path, metavar="DIR", help="default: that of its entry, or of its spec")
    add("--sample", type=count, default=1, metavar="N", help="the test's --kv-sample")
    add = commands.add_parser("check", help="run each without and with its patch").add_argument
    add("names", nargs="*", metavar="NAME", help="default: all")
    return parser


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    loopback.enter()  # for Mooncake
    if options.command == "save":
        return saving.save(options.name, options.test, options.folder, options.sample)
    return checking.check(options.names)


if __name__ == "__main__":
    command.run(main, TableError)
