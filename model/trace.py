"""Shows one trace."""

from pathlib import Path

from model.lang import loader
from model.lang.errors import UsageError, unknown
from model.run import command
from model.traces import citation, itf
from model.traces.story import as_text


def _locate(name: str) -> Path:
    if name.endswith(".json") or Path(name).is_file():
        return Path(name)
    saved = itf.saved_in(loader.spec_folder() / "traces")
    if name not in saved:
        raise UsageError(unknown("trace", name, [*saved, f"FILE{itf.SUFFIX}"]))
    return saved[name]


def main(arguments: list[str] | None = None) -> int:
    parser = command.parser("model.trace", __doc__)
    parser.add_argument("id", metavar="ID", help="a finding's name, a trace's id, or a file")
    parser.add_argument("--format", choices=["text", "markdown", "html", "itf"], default="text")
    parser.add_argument(
        "--spec", metavar="FILE.py", help="your own spec, for fuller Markdown and HTML"
    )
    options = parser.parse_args(arguments)
    trace = itf.read(_locate(options.id))
    if options.format == "itf":
        print(itf.dumps(trace), end="")
    elif options.format == "text":
        print(f"{trace.id} ({trace.spec}) breaks {', '.join(trace.broken())}\n{as_text(trace)}")
    else:
        render = citation.html if options.format == "html" else citation.markdown
        print(render(citation.cite(trace, options.spec)), end="")
    return 0


if __name__ == "__main__":
    command.run(main)
