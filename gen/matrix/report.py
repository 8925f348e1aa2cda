"""Prints findings against releases, as text or as JSON."""

import dataclasses
import json
from pathlib import Path

from gen.matrix.outcomes import Cell, Outcome, Problem

LOG_LINES = 40
_MARKS = {Outcome.ERROR: "ERROR", Outcome.DISAGREES: "DISAGREES", Outcome.NOT_APPLICABLE: "n/a"}


def as_json(cells: list[Cell], problems: list[Problem]) -> str:
    return json.dumps({"results": cells, "problems": problems}, default=dataclasses.asdict)


def as_text(cells: list[Cell], problems: list[Problem]) -> str:
    specs = dict.fromkeys(cell.spec for cell in cells)
    tables = [_table(spec, [cell for cell in cells if cell.spec == spec]) for spec in specs]
    lines = [f"{_MARKS[each.outcome]} on {each.release}: {each.message}" for each in problems]
    lines += dict.fromkeys(f"  log: {each.log}" for each in problems if each.log)
    verdict = "\n".join(lines) or "The model, the catalogue and the real code agree."
    return "\n\n".join([*tables, verdict])


def error_logs(problems: list[Problem]) -> str:
    logs = dict.fromkeys(p.log for p in problems if p.log and p.outcome is Outcome.ERROR)
    lines = []
    for log in logs:
        lines.append(f"The end of {log}:")
        tail = Path(log).read_text(errors="replace").splitlines()[-LOG_LINES:]
        lines += [f"  | {line}" for line in tail]
    return "".join(f"{line}\n" for line in lines)


def _table(spec: str, cells: list[Cell]) -> str:
    releases = list(dict.fromkeys(cell.release for cell in cells))
    rows = {spec: [spec, *releases]}
    reasons: dict[tuple[str, str | None], list[str]] = {}
    for cell in cells:
        row = rows.setdefault(cell.finding, [cell.finding])
        row.append(_MARKS.get(cell.outcome, cell.outcome))
        if cell.outcome is Outcome.NOT_APPLICABLE:
            reasons.setdefault((cell.finding, cell.reason), []).append(cell.release)
    widths = [max(map(len, column)) for column in zip(*rows.values(), strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows.values()]
    lines += [f"  n/a: {name} on {', '.join(on)}: {why}" for (name, why), on in reasons.items()]
    return "\n".join(lines)
