"""python -m model.trace: shows one trace."""

import argparse
from pathlib import Path

from model import citation, command, loader, traces
from model.errors import UsageError, unknown
from model.story import tell


def _locate(name: str) -> Path:
    if name.endswith(".json") or Path(name).is_file():
        return Path(name)
    saved = traces.saved_in(loader.spec_folder() / "traces")
    if name not in saved:
        raise UsageError(unknown("trace", name, [*saved, f"FILE{traces.SUFFIX}"]))
    return saved[name]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m model.trace", description=__doc__)
    parser.add_argument("id", metavar="ID", help="a finding's name, a trace's id, or a file")
    parser.add_argument("--format", choices=["text", "markdown", "html", "itf"], default="text")
    parser.add_argument(
        "--spec", metavar="FILE.py", help="your own spec, for fuller Markdown and HTML"
    )
    options = parser.parse_args(arguments)
    trace = traces.read(_locate(options.id))
    if options.format == "itf":
        print(traces.dumps(trace), end="")
    elif options.format == "text":
        print(f"{trace.id} ({trace.spec}) breaks {', '.join(trace.broken())}\n{tell(trace)}")
    else:
        render = citation.html if options.format == "html" else citation.markdown
        print(render(citation.cite(trace, options.spec)), end="")
    return 0


if __name__ == "__main__":
    command.run(main)
