"""A citation as one page that needs no other file."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jinja2

from model.glossary import Block
from model.traces.citation.facts import Citation, Event
from model.traces.itf import Step
from model.traces.story import ALREADY_BROKEN


@dataclass(frozen=True)
class Frame:
    """What one key press shows: an action, or a row of them in which only time passes."""

    step: Step  # the last one
    events: list[Event]
    seconds: int  # that pass in it
    clock: int
    changes: list[tuple[str, str, str]]  # a place in the state, its old value and its new one
    blocks: list[tuple[Block, bool]]  # and whether it has changed
    repeats: bool


def html(citation: Citation) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("model.traces.citation", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    page = pages.get_template("trace.html.j2").render(
        citation=citation,
        trace=citation.trace,
        lanes={name: place for place, name in enumerate(citation.participants)},
        frames=list(_frames(citation)),
        already_broken=ALREADY_BROKEN,
    )
    # It is printed, and a terminal's encoding need not be the page's.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _frames(citation: Citation) -> Iterator[Frame]:
    steps, loop = citation.trace.steps, citation.trace.loop
    events = {i: list(each) for i, each in itertools.groupby(citation.events, lambda e: e.step)}

    def only_waits(index: int) -> bool:
        return index < len(steps) and bool(steps[index].seconds) and index not in events

    state: dict[str, str] = {}
    blocks: Sequence[Block] = citation.blocks[0] if citation.blocks else ()
    clock = shown = 0
    for index, step in enumerate(steps):
        clock += step.seconds
        if only_waits(index) and only_waits(index + 1) and index != loop and not step.breaks:
            continue
        old, state = state, dict(_leaves("", step.state))
        old_blocks, blocks = blocks, citation.blocks[index] if citation.blocks else ()
        yield Frame(
            step=step,
            events=events.get(index, []),
            seconds=clock - shown,
            clock=clock,
            changes=[(k, old.get(k, ""), v) for k, v in state.items() if old.get(k) != v],
            blocks=[(block, block not in old_blocks) for block in blocks],
            repeats=loop is not None and index > loop,
        )
        shown = clock


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    """The state's scalars, sorted by field so that the order of a file's keys does not show."""
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        for name in sorted(value, key=str):
            yield from _leaves(f"{path}.{name}".removeprefix("."), value[name])
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _leaves(f"{path}[{place}]", item)
    else:
        yield path, str(value)
