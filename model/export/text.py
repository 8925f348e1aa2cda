"""A spec's own words as TLA+ names, strings and comments, all in ASCII. None can become code."""

import re
import textwrap
import unicodedata

WIDTH = 100
_MAX_NAME = 120  # A module's name is also its file's.

_KEYWORDS = """
    ACTION ASSUME ASSUMPTION AXIOM BOOLEAN BY CASE CHOOSE CONSTANT CONSTANTS COROLLARY DEF DEFINE
    DEFS DOMAIN ELSE ENABLED EXCEPT EXTENDS FALSE HAVE HIDE IF IN INSTANCE LAMBDA LEMMA LET LOCAL
    MODULE NEW OBVIOUS OMITTED ONLY OTHER PICK PROOF PROPOSITION PROVE QED RECURSIVE STATE STRING
    SUBSET SUFFICES TAKE TEMPORAL THEN THEOREM TRUE UNCHANGED UNION USE VARIABLE VARIABLES WITH
    WITNESS
"""
_CONFIG_KEYWORDS = """
    ACTION_CONSTRAINT ACTION_CONSTRAINTS ALIAS CHECK_DEADLOCK CONSTRAINT CONSTRAINTS INIT INVARIANT
    INVARIANTS NEXT POSTCONDITION POSTCONDITIONS PROPERTIES PROPERTY SPECIFICATION SYMMETRY VIEW
"""
# The standard modules, and what they define.
_STANDARD = """
    Bags FiniteSets Integers Json Naturals Randomization Reals RealTime Sequences TLC TLCExt Toolbox
    Any Assert Int JavaTime Nat Permutations Print PrintT RandomElement SortSeq TLCEval TLCGet
    TLCSet ToString
"""
_RESERVED = frozenset((_KEYWORDS + _CONFIG_KEYWORDS + _STANDARD).split())


class Names:
    """Hands out distinct identifiers. None starts with `_`, which is left to local names."""

    def __init__(self, *taken: str) -> None:
        self._taken = {*_RESERVED, *taken}

    def new(self, wanted: str) -> str:
        letters = unicodedata.normalize("NFKD", wanted)
        letters = "".join(each for each in letters if not unicodedata.combining(each))
        letters = re.sub(r"[^\W\x00-\x7f]", lambda match: f"u{ord(match[0]):04x}", letters)
        name = re.sub(r"\W+", "_", letters).strip("_")[:_MAX_NAME]
        if not re.match(r"(?![WS]F(_|$))[A-Za-z]", name):
            name = f"x{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()


def string(text: str) -> str:
    """The text as a TLA+ string with no space in it, so that a line may be broken at any."""
    escaped = _ascii(text).replace(" ", r"\x20").replace("\\", "\\\\").replace('"', r"\"")
    return f'"{escaped}"'


def comment(text: str) -> list[str]:
    # Tools that read TLA+ look for these even in a comment of one line.
    plain = re.sub(r"\((?=\*)|\*(?=\))|-(?=-)|=(?==)", r"\g<0> ", _ascii(" ".join(text.split())))
    return [f"\\* {line}" for line in textwrap.wrap(plain, WIDTH - 3, break_on_hyphens=False)]


def wrapped(line: str) -> list[str]:
    """Wrap long lines, indented so that TLA+ does not take a continuation for the item's end."""
    indent = " " * (len(line) - len(line.lstrip(" /\\(:")) + 4)
    return textwrap.wrap(
        line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    ) or [""]
