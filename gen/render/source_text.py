"""Writes values as Python source that ruff would leave alone. Text stays text."""

import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from gen.render.script import Statement

WIDTH = 100


def literal(value: Any) -> str:
    if not isinstance(value, str):
        return repr(value)
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in quoted)


def statements(block: Sequence[Statement], indent: int) -> str:
    """Each step has a comment that begins with its number in the rig's journal."""
    return "\n".join(line for each in block for line in _lines(each, indent))


def _lines(statement: Statement, indent: int) -> list[str]:
    call, margin = statement.call, " " * indent
    head, tail = f"cluster.{call.step}(", ")"
    if statement.end:
        head, tail = f"with {head}", "):"
    items = [*map(literal, call.arguments)]
    items += [f"{name}={literal(value)}" for name, value in call.keywords.items()]
    line, number = f"{margin}{head}{', '.join(items)}{tail}", _number(statement)
    bare = f"  # {number}" if number else ""
    whole = f"{bare}. {_printable('; '.join(statement.comments))}" if statement.comments else bare
    if len(line + whole) <= WIDTH:
        lines = [line + whole]
    else:
        lines = comment(statement.comments, indent)
        if len(line + bare) <= WIDTH or not items:
            lines.append(line + bare)
        else:
            lines += [margin + head, *(f"{margin}    {each}," for each in items)]
            lines.append(margin + tail + bare)
    if end := statement.end:
        lines += [line for each in statement.body for line in _lines(each, indent + 4)]
        lines += comment([f"{_number(end)}. the step ends", *end.comments], indent + 4)
    return lines


def _number(statement: Statement) -> str:
    return ", ".join(map(str, statement.numbers))


def _printable(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def comment(texts: Sequence[str], indent: int) -> list[str]:
    margin = " " * indent + "# "
    words = _printable("; ".join(texts))
    return textwrap.wrap(words, WIDTH, initial_indent=margin, subsequent_indent=margin)


def without_encoding(text: str) -> str:
    """Break up "coding:", which on a file's second line would say how to read the file."""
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
