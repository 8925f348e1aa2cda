"""What an engine found out about one spec."""

import enum
from dataclasses import dataclass, field

from model.lang.records import Codes

NO_DEADLOCK = "NoDeadlock"
NO_DEAD_ACTION = "NoDeadAction"


class Verdict(enum.StrEnum):
    HOLDS = "holds"
    PROVED = "proved"
    VIOLATED = "violated"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Behaviour:
    """States from an initial one on. With `loop`, the last is the state at that position again."""

    states: list[Codes]
    loop: int | None = None
    actions: dict[int, int] = field(default_factory=dict)  # where fairness needs a certain action


@dataclass(frozen=True)
class FailedStep:
    """A counterexample to induction, in words."""

    action: str
    sentences: list[str]  # what the spec says of the step, or the error that it raises
    before: list[str]  # the fields that decide it, as `path = value`
    after: list[str]  # those that it changes and the property reads
    is_reachable: bool  # else it is not known to be


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    counterexample: Behaviour | None = None
    reason: str | None = None  # why it is inconclusive
    failed_step: FailedStep | None = None


@dataclass(frozen=True)
class Outcome:
    judgements: dict[str, Judgement]  # by property
    states: int | None = None
    # The names of the actions that fired and the witnesses that were reached, as far as it got.
    covered: frozenset[str] = frozenset()
    is_exhaustive: bool = False
