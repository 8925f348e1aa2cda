"""Tells a trace in numbered lines, in the spec's own words."""

import textwrap
from dataclasses import dataclass

from model.traces import Step, Trace

WIDTH = 100


@dataclass
class _Line:
    second: int
    actor: str
    texts: list[str]


def _remarks(step: Step, trace: Trace) -> list[tuple[str, str]]:
    if any(each.remarks for each in trace.steps):
        return [(remark.actor, remark.text) for remark in step.remarks]
    return [("", step.action)] if step.action else []


def tell(trace: Trace) -> str:
    """What one actor does in a row, with no time passing, is one line."""
    lines: list[_Line] = []
    second, loop_line = 0, 0
    for index, step in enumerate(trace.steps):
        second += step.seconds
        for actor, text in _remarks(step, trace):
            goes_on = actor and len(lines) > loop_line
            if goes_on and (lines[-1].second, lines[-1].actor) == (second, actor):
                lines[-1].texts.append(text)
            else:
                lines.append(_Line(second, actor, [text]))
        if step.breaks and lines:
            lines[-1].texts[-1] += f" [breaks {', '.join(step.breaks)}]"
        if index == trace.loop:
            loop_line = len(lines)
    actor_width = max((len(line.actor) for line in lines), default=0)
    rows = []
    for number, line in enumerate(lines, 1):
        columns = [
            f"{number:>4}.",
            f"{line.second:>3} s" if second else "",
            line.actor.ljust(actor_width),
        ]
        head = "".join(f"{column}  " for column in columns if column)
        rows += textwrap.wrap(
            "; ".join(line.texts), WIDTH, initial_indent=head, subsequent_indent=" " * len(head)
        )
    if trace.loop is not None:
        repeats = f"steps {loop_line + 1} to {len(lines)} repeat for ever"
        if loop_line + 1 == len(lines):
            repeats = f"step {len(lines)} repeats for ever"
        ending = repeats if loop_line < len(lines) else "nothing more has to happen"
        rows.append(f"       Then {ending}. [breaks {trace.property}]")
    return "\n".join(rows or ["       The initial state already breaks it."])
