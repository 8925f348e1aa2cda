"""Writes a finding as a folder that runs without kvspec."""

import os
from collections.abc import Mapping
from pathlib import Path

from gen.run.releases import TableError
from gen.upstream.folder import contents
from model.lang.errors import UsageError, unknown
from model.run import command, files
from model.run.catalogue import Finding, bundled_findings


def _finding(name: str) -> Finding:
    listed = {each.name: each for each in bundled_findings()}
    if name not in listed:
        bugs = [each.name for each in listed.values() if each.status != "rule"]
        raise UsageError(unknown("finding", name, bugs))
    if listed[name].status == "rule":
        raise UsageError(f"{name} is a rule of the contract, and no bug of any release")
    return listed[name]


def _add(out: Path, texts: Mapping[Path, str]) -> None:
    """Write the missing files. It refuses if one differs, since the user may have edited it."""
    new: dict[Path, dict[str, str]] = {}
    for name, text in texts.items():
        path = out / name
        obstacles = [each for each in path.parents if os.path.lexists(each) and not each.is_dir()]
        if not os.path.lexists(path):
            new.setdefault(path.parent, {})[path.name] = text
        elif not path.is_file() or path.read_bytes() != text.encode():
            obstacles.append(path)
        if obstacles:
            raise UsageError(f"{obstacles[0]} is in the way; move it, or choose another --out")
    for folder, named in new.items():
        files.write_all(folder, named)


def main(arguments: list[str] | None = None) -> int:
    parser = command.parser("gen.upstream", __doc__)
    parser.add_argument("finding", metavar="FINDING", help="a finding's name")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the finding's name")
    options = parser.parse_args(arguments)
    texts = contents(_finding(options.finding))
    out = options.out or Path(options.finding)
    try:
        _add(out, texts)
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from None
    print(f"{out} has {len(texts)} files: start with its README.md")
    return 0


if __name__ == "__main__":
    command.run(main, TableError)
