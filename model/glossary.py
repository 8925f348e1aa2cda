"""What a spec's remarks and states mean in the real system. docs/citing.md shows one in use."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from model.lang.narration import Remark
from model.traces.itf import Trace


@dataclass(frozen=True)
class Phrase:
    """Explains the remarks whose "actor text" begins with the pattern."""

    pattern: str
    by: str  # a participant. Here and in `to`, {name} is a group of the pattern.
    function: str | None = None  # as module:Class.method
    to: str | None = None  # the participant that gets the message, if it is one


@dataclass(frozen=True)
class Block:
    pool: str
    number: int
    owner: str | None  # None while it is free
    contents: str = ""


@dataclass(frozen=True)
class Glossary:
    phrases: Sequence[Phrase] = ()  # The first that matches counts.
    participants: Sequence[str] = ()  # from left to right
    named_for: str | None = None  # the release that has the functions under these names
    properties: Mapping[str, str] = field(default_factory=dict)  # what each one demands
    # These take a trace and the index of a step.
    blocks: Callable[[Trace, int], Sequence[Block]] | None = None
    fault: Callable[[Trace, int], str | None] | None = None
    # The shell command that runs a trace on real code.
    test: Callable[[Trace], str | None] | None = None

    def explain(self, remark: Remark) -> Phrase | None:
        for phrase in self.phrases:
            if found := re.match(phrase.pattern, f"{remark.actor} {remark.text}"):
                by, to = (each and each.format_map(found) for each in (phrase.by, phrase.to))
                return replace(phrase, by=by or remark.actor, to=to)
        return None
