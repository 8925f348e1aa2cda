"""Keeps text as text in GitHub's Markdown and in mermaid."""

import re
import textwrap

# Not only markup: GitHub also acts on @names, #numbers, GH-numbers, addresses and :emoji:, even
# after a backslash. It leaves code alone.
_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&$@]|:\S|www\.|gh-\d", re.IGNORECASE)
_WORD = re.compile(r"(\(*)(.*?)([,.;:)]*)")


def visible(text: str) -> str:
    """The text on one line, with control characters and the like spelled out."""
    line = " ".join(text.split())
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def _backticks(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = visible(text)
    ticks, gap = _backticks(text, 1), " " * ("`" in text)
    return text and f"{ticks}{gap}{text}{gap}{ticks}"


def prose(text: str) -> str:
    """Escape text for Markdown: a word that could be taken for markup is set as code."""

    def word(each: str) -> str:
        parts = _WORD.fullmatch(each) if _MARKUP.search(each) else None
        return f"{parts[1]}{code(parts[2])}{parts[3]}" if parts else each

    line = " ".join(map(word, visible(text).split()))
    # What would begin a list or underline a heading.
    return re.sub(r"^(\d+(?=[.)])|(?=[-+=]))", r"\1\\", line)


def fenced(language: str, lines: list[str]) -> str:
    body = "\n".join(lines)
    fence = _backticks(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def mermaid(text: str, width: int) -> str:
    """Escape text for mermaid, which takes any character as #code;."""
    lines = textwrap.wrap(visible(text), width, break_long_words=False, break_on_hyphens=False)
    return "<br>".join(re.sub(r"[^\w ,.'-]", lambda c: f"#{ord(c[0])};", each) for each in lines)
