"""How an action describes itself to readers and to tests. None of it changes the state."""

import contextlib
import enum
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from model.lang.declarations import Value
from model.lang.errors import SpecError

# A Value in a file. pydantic takes the first type that fits, and 1.0 must not become True.
Saved = int | bool | str


@dataclass(frozen=True)
class Sentence:
    """What an action passed to `say`."""

    actor: str
    text: str
    function: str | None = None  # as module:Class.method
    by: str | None = None  # the participant that acts, if the diagram does not call it `actor`
    to: str | None = None  # the participant that gets the message, if it is one

    @property
    def is_annotated(self) -> bool:
        return bool(self.function or self.by or self.to)


@dataclass(frozen=True)
class Function:
    """A function of the real system, and the participant that runs it."""

    name: str
    by: str | None = None


class Component:
    """A class ("module:Class") or a module of the real system, for `say(..., at=...)`.

    Each attribute stands for its function of that name. `by` is the participant that runs them.
    """

    def __init__(self, name: str, by: str | None = None) -> None:
        _expect((str,), name, by or "")
        self.__prefix, self.__by = name + ("." if ":" in name else ":"), by

    def __getattr__(self, name: str) -> Function:
        if name.startswith("__"):  # copy, pickle and inspect ask for these
            raise AttributeError(name)
        return Function(self.__prefix + name, self.__by)


@dataclass(frozen=True)
class Call:
    """One step of the rig, such as `router.submit("a")`."""

    step: str
    arguments: tuple[Saved, ...] = ()
    keywords: dict[str, Saved] = field(default_factory=dict)


@dataclass
class Narration:
    sentences: list[Sentence] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    seconds: int = 0
    signals: set[str] = field(default_factory=set)
    covered: set[tuple[str, str]] = field(default_factory=set)  # events, with their phases


narrating: ContextVar[Narration] = ContextVar("narrating")
_is_kept = ContextVar("is_kept", default=True)


@contextlib.contextmanager
def discarded() -> Iterator[None]:
    """Within the block no trace is made, so an argument may be of any type."""
    token = _is_kept.set(False)
    try:
        yield
    finally:
        _is_kept.reset(token)


def _expect(kinds: tuple[type, ...], *values: object) -> None:
    """A trace file could not hold anything else."""
    for value in values:
        if not isinstance(value, kinds) and _is_kept.get():
            raise SpecError(f"expected {' or '.join(k.__name__ for k in kinds)}, not {value!r}")


def say(
    actor: str,
    text: str,
    *,
    at: Function | str | None = None,
    by: str | None = None,
    to: str | None = None,
) -> None:
    """Describe what just happened, for the reader of a trace.

    `at` is the real function that does it. A diagram draws it as an arrow from `by` to `to`, or
    without `to` as a note. `by` defaults to the participant of `at`, and then to the actor.
    In either, "{actor}" stands for the actor's first word, as in "{actor} worker".
    """
    if isinstance(at, Function):
        by, at = by or at.by, at.name
    _expect((str,), actor, text, *(each for each in (at, by, to) if each is not None))
    by, to = (each and each.replace("{actor}", actor.partition(" ")[0]) for each in (by, to))
    narrating.get(Narration()).sentences.append(Sentence(actor, text, at, by, to))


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
    """Make it a goal of the tours to take this action in each phase in which it can happen."""
    _expect((str,), event)
    _expect((enum.Enum,), phase)
    narrating.get(Narration()).covered.add((event, phase.name))
