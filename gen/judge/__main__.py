"""Judges the logs that `vllm serve` writes with KVSPEC_OBSERVE=DIR."""

import sqlite3
import sys
from pathlib import Path

from gen.judge import report, stories
from gen.judge.judging import judge
from gen.judge.results import STATUSES
from model.lang.errors import UsageError
from model.run import command
from model.traces import citation, itf


def main(arguments: list[str] | None = None) -> int:
    parser = command.parser("gen.judge", __doc__)
    add, form = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("paths", nargs="+", metavar="DIR", help="has the files of every host, in any subfolders")
    add("--request", metavar="TEXT", action=command.Once,
        help="show only the requests that have this in their id")  # fmt: skip
    form("--format", choices=["text", "markdown", "html", "itf"], default="text",
        help="html and itf have one trace: the first that text has")  # fmt: skip
    form("--json", action="store_true", help="print the results, with every request's id, as JSON")
    options = parser.parse_args(arguments)
    try:
        judgement = judge([Path(each) for each in options.paths], options.request)
    except sqlite3.OperationalError as error:
        raise UsageError(f"cannot use a temporary file: {error}; set TMPDIR elsewhere") from None
    if options.json:
        print(report.as_json(judgement), end="")
    elif options.format == "text":
        print(report.text(judgement), end="")
    elif options.format == "markdown":
        print(report.markdown(judgement, options.paths), end="")
    else:
        print(report.summary(judgement), file=sys.stderr)
        for kind in judgement.results.to_show[:1]:
            if options.format == "itf":
                print(itf.dumps(stories.story_of(kind, judgement).trace), end="")
            else:
                print(citation.html(report.cite(kind, judgement, options.paths)), end="")
    return STATUSES[judgement.results.verdict]


if __name__ == "__main__":
    command.run(main)
