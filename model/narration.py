"""What an action tells people and tests. Only traces see it: the compiler skips these calls."""

from contextvars import ContextVar
from dataclasses import dataclass, field

from model.declarations import Value


@dataclass(frozen=True)
class Remark:
    actor: str
    text: str


@dataclass(frozen=True)
class Call:
    """One step of the rig, such as `router.submit("a")`."""

    step: str
    arguments: tuple[Value, ...] = ()
    keywords: dict[str, Value] = field(default_factory=dict)


@dataclass
class Narration:
    remarks: list[Remark] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    seconds: int = 0


narrating: ContextVar[Narration] = ContextVar("narrating")


def say(actor: str, text: str) -> None:
    """Describe what just happened, for the reader of a trace."""
    narrating.get(Narration()).remarks.append(Remark(actor, text))


def drive(step: str, /, *arguments: Value, **keywords: Value) -> None:
    """Name the rig's step for this action. An action without one is internal to another's."""
    narrating.get(Narration()).calls.append(Call(step, arguments, keywords))


def elapse(seconds: int) -> None:
    """Move the time that a trace shows beside its steps."""
    narrating.get(Narration()).seconds += seconds
