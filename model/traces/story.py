"""Formats a trace as numbered lines, in the spec's own words."""

import textwrap
from dataclasses import dataclass, field

from model.lang.narration import Sentence
from model.traces.itf import Step, Trace

WIDTH = 100
ALREADY_BROKEN = "The initial state already breaks it."


@dataclass
class Clause:
    step: int  # its index in the trace
    sentence: Sentence
    breaks: list[str] = field(default_factory=list)


@dataclass
class Line:
    second: int
    actor: str
    clauses: list[Clause]
    repeats: bool  # It is in the loop.


def _sentences(step: Step, has_sentences: bool) -> list[Sentence]:
    if has_sentences:
        return step.sentences
    return [Sentence("", step.action)] if step.action else []


def lines_of(trace: Trace) -> list[Line]:
    """Group the sentences into lines: one for what an actor does in a row, with no time passing."""
    lines: list[Line] = []
    second, has_sentences = 0, any(step.sentences for step in trace.steps)
    for index, step in enumerate(trace.steps):
        second += step.seconds
        repeats = trace.loop is not None and index > trace.loop
        for sentence in _sentences(step, has_sentences):
            line = Line(second, sentence.actor, [], repeats)
            last = lines[-1] if lines and sentence.actor else None
            if not last or (last.second, last.actor, last.repeats) != (second, line.actor, repeats):
                lines.append(line)
            lines[-1].clauses.append(Clause(index, sentence))
        if lines:
            lines[-1].clauses[-1].breaks += step.breaks
    return lines


def ending(trace: Trace, lines: list[Line]) -> str | None:
    """The sentence that says how a liveness trace goes on for ever."""
    if trace.loop is None:
        return None
    numbers = [number for number, line in enumerate(lines, 1) if line.repeats]
    if not numbers:
        return "Then nothing more has to happen."
    if len(numbers) == 1:
        return f"Then step {numbers[0]} repeats for ever."
    return f"Then steps {numbers[0]} to {numbers[-1]} repeat for ever."


def as_text(trace: Trace) -> str:
    lines = lines_of(trace)
    has_clock = sum(step.seconds for step in trace.steps)
    actor_width = max((len(line.actor) for line in lines), default=0)
    rows = []
    for number, line in enumerate(lines, 1):
        columns = [
            f"{number:>4}.",
            f"{line.second:>3} s" if has_clock else "",
            line.actor.ljust(actor_width),
        ]
        head = "".join(f"{column}  " for column in columns if column)
        text = "; ".join(
            each.sentence.text + (f" [breaks {', '.join(each.breaks)}]" if each.breaks else "")
            for each in line.clauses
        )
        rows += textwrap.wrap(text, WIDTH, initial_indent=head, subsequent_indent=" " * len(head))
    if end := ending(trace, lines):
        rows.append(f"       {end} [breaks {trace.property}]")
    return "\n".join(rows or [f"       {ALREADY_BROKEN}"])
