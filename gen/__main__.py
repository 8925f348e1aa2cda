"""Writes the pytest files for the saved traces and tours, and docs/findings.md."""

import argparse
import sys
from pathlib import Path

from gen.render import connectors_page, contract_page, reproductions, subjects, timing
from gen.render.findings_page import render_page
from gen.render.folder import Folder
from gen.render.tests import conftest, render
from gen.render.tours import render_tours
from gen.run import workspace
from gen.run.releases import TableError
from model.lang import loader
from model.lang.errors import UsageError
from model.run import command
from model.tours import saved
from model.traces.itf import SUFFIX as TRACE_SUFFIX

_TESTS, _PAGE = Path("tests/generated"), Path("docs/findings.md")


def _parser() -> argparse.ArgumentParser:
    parser = command.parser("gen", __doc__)
    add = parser.add_argument
    add("spec", nargs="?", metavar="FILE.py", help="a spec of your own (default: the bundled ones)")
    add("--connector", metavar="NAME", help="the rig that FILE.py drives")
    add("--traces", type=Path, metavar="DIR", help="default: the bundled spec/traces")
    add(
        "--tours", type=Path, metavar="DIR", help="default: the bundled spec/tours, unless --traces"
    )
    add("--timing", type=Path, metavar="DIR", help="write only the tests of these lease timings")
    add("--out", type=Path, metavar="DIR",
        help=f"default: {_TESTS}; with any other, {_PAGE} is left alone")  # fmt: skip
    add("--check", action="store_true", help="write nothing, and exit with 1 if a file is stale")
    return parser


def _render_timing(options: argparse.Namespace, out: Path) -> dict[Path, str]:
    if not options.out or options.spec or options.connector or options.traces or options.tours:
        raise UsageError("--timing needs --out, and takes no spec, traces or tours")
    if not (texts := timing.render_timing(options.timing)):
        raise UsageError(f"{options.timing} has no runs; `kvspec.timing --out` writes them")
    return {out / name: text for name, text in ({"conftest.py": conftest()} | texts).items()}


def _render(options: argparse.Namespace, out: Path) -> dict[Path, str]:
    if options.timing:
        return _render_timing(options, out)
    traces, tours = options.traces, options.tours
    if options.spec:
        chosen = [subjects.own(options.spec, options.connector)]
        if not (options.out and (traces or tours)):
            raise UsageError(
                f"{options.spec} needs --out, and the --traces or --tours that `model.check` saved"
            )
    elif options.connector:
        raise UsageError("--connector goes with a FILE.py; a bundled spec drives its own")
    else:
        chosen = subjects.bundled()
        tours = tours or (None if traces else loader.spec_folder() / "tours")
        traces = traces or loader.spec_folder() / "traces"
    if tours and not saved.saved_in(tours):
        raise UsageError(f"{tours} has no *{saved.SUFFIX} files; `model.check --tours` writes them")
    texts = render(traces, chosen) if traces else {}
    # Where every property holds there are no traces, and the tours are all the tests.
    if traces and not texts and not (tours and traces.is_dir()):
        raise UsageError(f"{traces} has no *{TRACE_SUFFIX} files; `model.check --out` writes them")
    texts = {"conftest.py": conftest()} | texts | (render_tours(tours, chosen) if tours else {})
    if not (options.traces or options.tours):
        texts |= timing.render_timing(loader.spec_folder() / "timing") | reproductions.render()
    rendered = {out / name: text for name, text in texts.items()}
    if out.resolve() == _TESTS.resolve() and workspace.is_checkout() and not options.spec:
        rendered[_PAGE] = render_page(traces, texts)
        rendered[_PAGE.with_name("contract.md")] = contract_page.render_page(traces)
        rendered[_PAGE.with_name("connectors.md")] = connectors_page.render_page()
    return rendered


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    out = options.out or _TESTS
    folder = Folder(out, _render(options, out))
    if options.check:
        for path in folder.stale:
            print(f"{path} is stale: run `python -m gen`", file=sys.stderr)
        return 1 if folder.stale else 0
    print("\n".join(folder.write()))
    return 0


if __name__ == "__main__":
    command.run(main, TableError)
