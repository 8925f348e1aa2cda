"""What an action tells people and tests. None of it changes what the action does."""

import enum
from contextvars import ContextVar
from dataclasses import dataclass, field

from model.lang.declarations import Value
from model.lang.errors import SpecError

# A Value in a file. pydantic takes the first type that fits, and 1.0 must not become True.
Saved = int | bool | str


@dataclass(frozen=True)
class Remark:
    actor: str
    text: str


@dataclass(frozen=True)
class Call:
    """One step of the rig, such as `router.submit("a")`."""

    step: str
    arguments: tuple[Saved, ...] = ()
    keywords: dict[str, Saved] = field(default_factory=dict)


@dataclass
class Narration:
    remarks: list[Remark] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    seconds: int = 0
    signals: set[str] = field(default_factory=set)
    covered: set[tuple[str, str]] = field(default_factory=set)  # events, with their phases


narrating: ContextVar[Narration] = ContextVar("narrating")


def _expect(kinds: tuple[type, ...], *values: object) -> None:
    """A trace file could not hold anything else."""
    for value in values:
        if not isinstance(value, kinds):
            raise SpecError(f"expected {' or '.join(k.__name__ for k in kinds)}, not {value!r}")


def say(actor: str, text: str) -> None:
    """Describe what just happened, for the reader of a trace."""
    _expect((str,), actor, text)
    narrating.get(Narration()).remarks.append(Remark(actor, text))


def drive(step: str, /, *arguments: Value, **keywords: Value) -> None:
    """Name the rig's step for this action. An action without one is internal to another's."""
    _expect((str,), step)
    _expect((bool, int, str), *arguments, *keywords.values())
    narrating.get(Narration()).calls.append(Call(step, arguments, keywords))


def elapse(seconds: int) -> None:
    """Move the time that a trace shows beside its steps."""
    _expect((int,), seconds)
    narrating.get(Narration()).seconds += seconds


def signal(text: str) -> None:
    """Name an event of this action that the rig can see too. Lockstep compares them as a set."""
    _expect((str,), text)
    narrating.get(Narration()).signals.add(text)


def cover(event: str, phase: enum.Enum) -> None:
    """Have the tours take this action in each phase in which it can happen."""
    _expect((str,), event)
    _expect((enum.Enum,), phase)
    narrating.get(Narration()).covered.add((event, phase.name))
