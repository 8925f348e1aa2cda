"""A citation in GitHub's Markdown, with its mermaid diagram."""

import itertools
import re
from collections.abc import Iterator, Sequence

from model.traces.citation import escaping
from model.traces.citation.escaping import code, fenced, prose
from model.traces.citation.facts import Citation, Event, Item
from model.traces.story import ALREADY_BROKEN

_NOTE_WIDTH, _ARROW_WIDTH = 24, 30


def markdown(citation: Citation, heading: str | None = "###") -> str:
    """The citation as Markdown. Without a heading, it can go under the caller's own."""
    named_for = citation.named_for and f"Functions are named as in {prose(citation.named_for)}."
    parts = [
        heading and f"{heading} {code(citation.trace.id)}",
        prose(citation.summary),
        "\n".join(_facts(citation)),
        "\n".join(_steps(citation)) or ("" if citation.ending else ALREADY_BROKEN),
        citation.ending and f"{citation.ending} {_breaks([citation.trace.property])}",
        named_for,
        fenced("mermaid", list(_diagram(citation))) if citation.events else None,
        fenced("sh", citation.commands) if citation.commands else None,
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _facts(citation: Citation) -> Iterator[str]:
    for heading, items in citation.facts.items():
        yield f"- **{heading}:** {', '.join(map(_item, items))}"
    if link := citation.upstream:
        is_plain_link = re.fullmatch(r"https?://[\w./#?=%-]+", link, re.ASCII)
        yield f"- **Upstream:** {f'<{link}>' if is_plain_link else code(link)}"


def _item(item: Item) -> str:
    name, meaning = code(item.name), prose(item.meaning.removesuffix("."))
    return f"{name} ({meaning})" if name and meaning else name or meaning


def _breaks(properties: Sequence[str]) -> str:
    return f"**Breaks {', '.join(map(code, properties))}.**"


def _steps(citation: Citation) -> Iterator[str]:
    second = 0
    for number, group in itertools.groupby(citation.events, lambda event: event.number):
        events = list(group)
        first, actor = events[0], prose(events[0].actor)
        broken = [name for event in events for name in event.breaks]
        words = [
            f"{number}.",
            f"At {first.second} s," if first.second != second else "",
            actor and f"**{actor}**",
            "; ".join(map(_clause, events)) + ".",
            _breaks(broken) if broken else "",
        ]
        second = first.second
        yield " ".join(filter(None, words))


def _clause(event: Event) -> str:
    function = event.short_function
    return prose(event.text) + (f" ({code(function)})" if function else "")


def _diagram(citation: Citation) -> Iterator[str]:
    lanes = {name: f"p{place}" for place, name in enumerate(citation.participants)}
    across = f"Note over {','.join(dict.fromkeys(['p0', f'p{len(lanes) - 1}']))}:"

    def across_all(text: str) -> str:
        return f"  {across} {escaping.mermaid(text, _NOTE_WIDTH * len(lanes))}"

    yield "sequenceDiagram"
    for name, lane in lanes.items():
        yield f"  participant {lane} as {escaping.mermaid(name, _NOTE_WIDTH) or '-'}"
    second, repeats = 0, False
    for event in citation.events:
        if event.repeats and not repeats:
            yield "  loop for ever"
        if event.second != second:
            yield across_all(f"{event.second - second} s pass")
        second, repeats = event.second, event.repeats
        text = f"{event.number}. {event.label}"
        if event.to:
            yield f"  {lanes[event.by]}->>{lanes[event.to]}: {escaping.mermaid(text, _ARROW_WIDTH)}"
        else:
            yield f"  Note over {lanes[event.by]}: {escaping.mermaid(text, _NOTE_WIDTH)}"
        if event.breaks:
            yield across_all(f"breaks {', '.join(event.breaks)}")
    if repeats:
        yield "  end"
    if citation.ending:
        ending = "" if repeats else "nothing more has to happen, which "
        yield across_all(f"{ending}breaks {citation.trace.property}")
