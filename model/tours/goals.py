"""What the tours set out to cover."""

import enum
from dataclasses import dataclass, field


class Kind(enum.IntEnum):
    """A tour sets out for a goal of the first kind here."""

    EVENT = enum.auto()
    ACTION = enum.auto()
    BRANCH = enum.auto()


@dataclass(frozen=True, order=True)
class Arm:
    """One way out of an `if` or a conditional expression."""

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
        """With no line number, so that saved tours do not change when a line moves."""
        if self.arm:
            truth = str(self.arm.is_true).lower()
            return f"{self.subject}: `{self.arm.condition}` is {truth} in {self.arm.function}"
        return f"{self.subject}: {self.phase}" if self.phase else self.subject
