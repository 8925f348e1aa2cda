"""What a spec's sentences and states mean in the real system."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from model.lang.narration import Sentence
from model.traces.itf import Trace


@dataclass(frozen=True)
class Phrase:
    """Gives a function and participants to each sentence whose "actor text" matches the pattern."""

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

    def annotate(self, sentence: Sentence) -> Sentence:
        """Add the first matching phrase's function and participants, unless `say` gave any."""
        if sentence.is_annotated:
            return sentence
        for phrase in self.phrases:
            if found := re.match(phrase.pattern, f"{sentence.actor} {sentence.text}"):
                by, to = (each and each.format_map(found) for each in (phrase.by, phrase.to))
                return replace(sentence, function=phrase.function, by=by or sentence.actor, to=to)
        return sentence
