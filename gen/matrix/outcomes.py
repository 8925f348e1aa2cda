"""What the matrix reports."""

from dataclasses import dataclass

from gen.run.verdicts import Outcome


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
