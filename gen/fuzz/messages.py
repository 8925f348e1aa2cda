"""What the process that makes the runs tells the one that watches it."""

from dataclasses import dataclass

from gen.rig.deployment import Deployment
from gen.run.verdicts import Outcome


@dataclass(frozen=True)
class Began:
    """A run, and the connector's start if it is the first."""

    subject: str
    seed: int
    number: int


@dataclass(frozen=True)
class Building:
    """A cluster, for the run or for shrinking it. Its steps follow."""

    deployment: Deployment


@dataclass(frozen=True)
class Taking:
    step: str | None  # None if it is still the last one, and that has made progress


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    steps: int
    seen: set[str]
    new_branches: int
    cpu_seconds: float


@dataclass(frozen=True)
class Failed:
    """In a new way. It is sent again once it has been shrunk."""

    text: str
    deployment: Deployment
    steps: tuple[str, ...]


@dataclass(frozen=True)
class CannotStart:
    why: str
