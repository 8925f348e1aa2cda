"""What became of a test, and of a finding on a release."""

import enum
from dataclasses import dataclass


class Outcome(enum.StrEnum):
    """Of a finding's tests, the one that comes first here speaks for the finding."""

    ERROR = "error"
    DISAGREES = "disagrees"
    REPRODUCED = "reproduced"
    PASSES = "passes"
    NOT_APPLICABLE = "not applicable"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Record:
    """One test."""

    test: str
    finding: str | None
    outcome: Outcome
    detail: str | None = None
    tour_of: str | None = None  # the spec, if it is a tour


@dataclass(frozen=True)
class Cell:
    """One finding on one release."""

    spec: str
    finding: str
    release: str
    outcome: Outcome
    reason: str | None = None


@dataclass(frozen=True)
class Tours:
    """One spec's tours on one release."""

    spec: str
    release: str
    ran: int
    agreed: int


@dataclass(frozen=True)
class Problem:
    release: str
    outcome: Outcome  # ERROR or DISAGREES
    message: str
    log: str | None = None
