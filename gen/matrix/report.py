"""Prints findings against releases, as text or as JSON."""

import dataclasses
import itertools
import json
import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from gen.matrix.outcomes import Cell, Problem, Tours
from gen.run.verdicts import Outcome

LOG_LINES = 40
PROBLEMS_SHOWN = 10  # for each release: one mistake can fail hundreds of tours
_MARKS = {Outcome.ERROR: "ERROR", Outcome.DISAGREES: "DISAGREES", Outcome.NOT_APPLICABLE: "n/a"}
_Column = tuple[list[str], list[str]]  # its heading's lines, and its cells


def as_json(cells: list[Cell], tours: list[Tours], problems: list[Problem]) -> str:
    document = {"results": cells, "tours": tours, "problems": problems}
    return json.dumps(document, default=dataclasses.asdict)


def as_text(cells: list[Cell], tours: list[Tours], problems: list[Problem]) -> str:
    parts = []
    for spec in dict.fromkeys([*(cell.spec for cell in cells), *(each.spec for each in tours)]):
        if own := [cell for cell in cells if cell.spec == spec]:
            parts.append(_findings(spec, own))
        if rows := [[t.release, str(t.ran), str(t.agreed)] for t in tours if t.spec == spec]:
            parts.append(_aligned([[f"{spec} tours", "ran", "agreed"], *rows]))
    verdict = _problems(problems) or "The model, the catalogue and the real code agree."
    return "\n\n".join([*parts, verdict])


def error_logs(problems: list[Problem]) -> str:
    logs = dict.fromkeys(p.log for p in problems if p.log and p.outcome is Outcome.ERROR)
    lines = []
    for log in logs:
        lines.append(f"The end of {log}:")
        tail = Path(log).read_text(errors="replace").splitlines()[-LOG_LINES:]
        lines += [f"  | {line}" for line in tail]
    return "".join(f"{line}\n" for line in lines)


def _problems(problems: list[Problem]) -> str:
    lines = []
    for release in dict.fromkeys(each.release for each in problems):
        own = [each for each in problems if each.release == release]
        lines += [f"{_MARKS[p.outcome]} on {release}: {p.message}" for p in own[:PROBLEMS_SHOWN]]
        if more := len(own[PROBLEMS_SHOWN:]):
            lines.append(f"  and {more} more on {release}, which --json lists")
    lines += dict.fromkeys(f"  log: {each.log}" for each in problems if each.log)
    return "\n".join(lines)


def _findings(spec: str, cells: list[Cell]) -> str:
    marks: dict[str, list[str]] = {}
    reasons: dict[tuple[str, str | None], list[str]] = {}
    for cell in cells:
        marks.setdefault(cell.release, []).append(_MARKS.get(cell.outcome, cell.outcome))
        if cell.outcome is Outcome.NOT_APPLICABLE:
            reasons.setdefault((cell.finding, cell.reason), []).append(cell.release)
    findings = list(dict.fromkeys(cell.finding for cell in cells))
    # Neighbours with the same outcomes share a column, under all their names.
    columns = [(list(names), same) for same, names in itertools.groupby(marks, marks.__getitem__)]
    width = shutil.get_terminal_size().columns
    tables = [_table(([spec], findings), columns[:1])]
    first = 0
    for index in range(1, len(columns)):
        wider = _table(([spec], findings), columns[first : index + 1])
        if max(map(len, wider.splitlines())) <= width:
            tables[-1] = wider
        else:
            first = index
            tables.append(_table(([spec], findings), [columns[index]]))
    notes = [f"  n/a: {name} on {', '.join(on)}: {why}" for (name, why), on in reasons.items()]
    wrapper = textwrap.TextWrapper(width, subsequent_indent=" " * 7, break_on_hyphens=False)
    return "\n".join(["\n\n".join(tables), *map(wrapper.fill, notes)])


def _table(names: _Column, columns: list[_Column]) -> str:
    headings, bodies = zip(names, *columns, strict=True)
    return _aligned([*itertools.zip_longest(*headings, fillvalue=""), *zip(*bodies, strict=True)])


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)
