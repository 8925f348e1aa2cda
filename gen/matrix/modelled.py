"""Checks the model of a release against the catalogue, with the checkout's own Python."""

import json
import sys
from pathlib import Path

from gen.run.errors import RunError
from gen.run.processes import Processes

AGREES, DISAGREES, INCONCLUSIVE = 0, 1, 3
Objection = tuple[str | None, str]  # the finding that it is about, if any, and what is wrong


def disagreements(processes: Processes, spec: str, release: str, log: Path) -> list[Objection]:
    arguments = ["model.check", spec, "--release", release]
    what, output = f"`python -m {' '.join(arguments)}`", Path(f"{log}.json")
    status = processes.run(
        what, [sys.executable, "-m", *arguments, "--json", "--jobs=1"], log, stdout=output
    )
    if status == AGREES:
        return []
    if status == INCONCLUSIVE:
        raise RunError(f"{what} was inconclusive", log)
    if status != DISAGREES or not output.stat().st_size:  # A traceback also ends in 1.
        raise RunError(f"{what} failed with status {status}", log)
    found: list[Objection] = []
    for row in json.loads(output.read_text())["results"]:
        if row["verdict"] == "violated" and not row["finding"]:
            found.append((None, f"the model of {spec} breaks {row['property']} in a new way"))
        elif row["verdict"] in ("holds", "proved") and row["finding"]:
            found.append((row["finding"], f"the model does not break {row['property']}"))
    return list(dict.fromkeys(found)) or [(None, f"{what} disagrees with the catalogue")]
