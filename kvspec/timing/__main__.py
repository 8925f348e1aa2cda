"""Derives and proves the longest step of P that NIXL's lease survives."""

import argparse
import dataclasses
import json
import re
import sys
from fractions import Fraction
from pathlib import Path

from gen.render.timing import SUFFIX
from kvspec.timing.answer import Answer
from kvspec.timing.bound import Inconclusive
from kvspec.timing.deployment import DEFAULT_LEASE, EXAMPLES, Deployment
from model.lang.errors import UsageError
from model.run import command, files

MAX_SECONDS = 86_400
_EPILOG = "exit status: 0 proved; 2 bad usage; 3 inconclusive"


def _seconds(text: str) -> Fraction:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9}) ?(s|ms)?", text.strip())
    if not match or (value := Fraction(match[1]) / (1000 if match[2] == "ms" else 1)) > MAX_SECONDS:
        raise argparse.ArgumentTypeError(
            f"expected a time from 0 to {MAX_SECONDS} s, such as 30, 0.5s or 20ms, not {text!r}"
        )
    return value


def _lease(text: str) -> int:
    if (value := _seconds(text)) < 1 or value.denominator != 1:
        raise argparse.ArgumentTypeError(f"expected whole seconds from 1 up, not {text!r}")
    return int(value)


def _step(text: str) -> Fraction:
    if not (value := _seconds(text)):
        raise argparse.ArgumentTypeError(f"a step takes some time, not {text!r}")
    return value


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("kvspec.timing", __doc__, _EPILOG)
    add = parser.add_argument
    add("--kv-lease-duration", "--kv_lease_duration", type=_lease, metavar="SECONDS",
        help=f"as P and D both have it (default: {DEFAULT_LEASE})")  # fmt: skip
    add("--network-delay", type=_seconds, metavar="SECONDS",
        help="the longest that a heartbeat travels (default: 0)")  # fmt: skip
    add("--hand-off", type=_seconds, metavar="SECONDS",
        help="the longest from P's answer to D's first heartbeat (default: no limit)")  # fmt: skip
    add("--heartbeat-lag", type=_step, metavar="SECONDS",
        help="the most that D sends a heartbeat late (default: no limit)")  # fmt: skip
    add("--no-polling", dest="polls", action="store_false", default=None,
        help="P does not poll as a step ends, as with pipeline parallelism")  # fmt: skip
    add("--examples", action="store_true", help="answer for the manual's examples instead")
    add("--json", action="store_true", help="print the results as JSON")
    add("--out", type=Path, metavar="DIR", help="save runs here, for `gen --timing`")
    return parser


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    names = (field.name for field in dataclasses.fields(Deployment))
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.examples and given:
        raise UsageError("--examples has times of its own, so give it none")
    own = Deployment(**given)
    if options.out and not own.polls:
        raise UsageError("the rig's P always polls, so --no-polling has no tests for --out")
    deployments = EXAMPLES if options.examples else {f"lease-{own.kv_lease_duration}": own}
    try:
        answers = command.interruptibly(lambda: {n: Answer.of(d) for n, d in deployments.items()})
        if options.out:
            texts = command.interruptibly(
                lambda: {n + SUFFIX: a.file() for n, a in answers.items()}
            )
            files.write_all(options.out, texts)
    except Inconclusive as error:
        print(f"inconclusive: {error}", file=sys.stderr)
        return 3
    if options.json:
        print(json.dumps({"results": [each.json() for each in answers.values()]}))
    else:
        print("\n\n".join(each.text() for each in answers.values()))
    return 0


if __name__ == "__main__":
    command.run(main)
