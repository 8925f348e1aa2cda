"""The goals that tours cover: events in their phases, actions and branches."""

import enum
from dataclasses import dataclass, field


class Kind(enum.IntEnum):
    """The kinds of goal, in the order in which tours aim for them."""

    EVENT = enum.auto()
    ACTION = enum.auto()
    BRANCH = enum.auto()


@dataclass(frozen=True, order=True)
class Arm:
    """One branch of an `if` or a conditional expression."""

    file: str
    line: int
    column: int
    is_true: bool
    function: str = field(compare=False)
    condition: str = field(compare=False)


@dataclass(frozen=True)
class Goal:
    kind: Kind
    subject: str  # an event, or the family of an action
    phase: str = ""
    arm: Arm | None = None

    def __str__(self) -> str:
        """Its description, which has no line number so that moving a line changes no saved tour."""
        if self.arm:
            truth = str(self.arm.is_true).lower()
            return f"{self.subject}: `{self.arm.condition}` is {truth} in {self.arm.function}"
        return f"{self.subject}: {self.phase}" if self.phase else self.subject
