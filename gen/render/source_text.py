"""Writes values as Python source that ruff would leave alone. Text stays text."""

import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from model.lang.narration import Call

WIDTH = 100


def literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if not isinstance(value, str):
        return repr(value)
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in quoted)


def _bracketed(head: str, items: Sequence[str], tail: str, indent: int) -> str:
    """On one line if it fits, and else with a line for each item."""
    margin = " " * indent
    line = f"{margin}{head}{', '.join(items)}{tail}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([margin + head, *(f"{margin}    {item}," for item in items), margin + tail])


def argument(name: str, values: Sequence[Any]) -> str:
    """A marker's keyword that takes a list."""
    return _bracketed(f"{name}=[", list(map(literal, values)), "],", 4)


def entry(key: str, value: Any) -> str:
    """An item of a marker's dict. A long text is split over lines."""
    if isinstance(value, list):
        return _bracketed(f"{literal(key)}: [", list(map(literal, value)), "],", 8)
    head, inside = f"{' ' * 8}{literal(key)}: ", " " * 12
    line = f"{head}{literal(value)},"
    if len(line) <= WIDTH or not isinstance(value, str):
        return line
    parts = textwrap.wrap(
        value,
        WIDTH - len(inside) - 8,
        drop_whitespace=False,
        expand_tabs=False,
        replace_whitespace=False,
    )
    return "\n".join([f"{head}(", *(inside + literal(part) for part in parts), f"{' ' * 8}),"])


def call(step: Call, indent: int = 0) -> str:
    named = [f"{name}={literal(value)}" for name, value in step.keywords.items()]
    return _bracketed(f"cluster.{step.step}(", [*map(literal, step.arguments), *named], ")", indent)


def _printable(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def comment(texts: list[str], indent: int) -> list[str]:
    return textwrap.wrap(_printable("; ".join(texts)), WIDTH - indent - len("# "))


def without_encoding(text: str) -> str:
    """In a comment on a file's second line, "encoding: x" would say how to read the file."""
    return re.sub(r"(?<=coding)(?=[:=])", " ", text)


def docstring(text: str, items: Sequence[str] = ()) -> str:
    def wrap(words: str, first: str = "") -> list[str]:
        return textwrap.wrap(
            _printable(words).replace("\\", "\\\\").replace('"', '\\"'),
            WIDTH - len('    """"""'),
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )

    lines = wrap(text) + [line for item in items for line in wrap(item, "- ")]
    return '"""' + "\n    ".join(lines) + ('\n    """' if len(lines) > 1 else '"""')
