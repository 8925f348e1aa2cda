"""What the code did in one test, with no verdict."""

from dataclasses import dataclass, field
from typing import Any

from gen.rig.journal import OUTLIVED, Violation
from gen.rig.lockstep import Mismatch, differences
from gen.run.expectations import Breach, ExpectedStep


@dataclass
class Record:
    steps: list[str] = field(default_factory=list)  # those that began
    views: list[dict[str, Any]] = field(default_factory=list)  # after each step
    signals: list[list[str]] = field(default_factory=list)  # of each step
    violations: list[Violation] = field(default_factory=list)  # the first of each property
    further: list[Violation] = field(default_factory=list)  # the others of those properties
    windows: list[str] = field(default_factory=list)  # that held after some step
    faults: list[str] = field(default_factory=list)  # the requests that one could have hurt
    gaps: list[str] = field(default_factory=list)  # of the rig, in errors that the code handled
    cut_at: int | None = None  # The run left out the steps after this one, and settled.
    missed: str | None = None  # It ended early, as the events came in another order.
    error: str | None = None  # It ended early, as the rig could not go on.
    # Only under a deployment:
    hits: int = 0
    loads: int = 0  # that brought their KV
    preemptions: int = 0  # by requests
    has_struck: bool = False  # The deployment's fault has.
    doubts: list[str] = field(default_factory=list)  # what the contract's rig could not judge

    @property
    def breaches(self) -> set[Breach]:
        return {(each.property, each.component) for each in self.violations}

    @property
    def all_violations(self) -> list[Violation]:
        return self.violations + self.further

    @property
    def is_complete(self) -> bool:
        return not (self.error or self.missed)

    @property
    def is_cut_short(self) -> bool:
        """Whether an engine died or a request stuck, so that no follow-up could be sent."""
        return any(each.property not in OUTLIVED for each in self.violations)

    def mismatch_at(self, number: int, steps: list[ExpectedStep]) -> Mismatch | None:
        """Compares the view after this step, and the signals since the model's last state."""
        expected, first = steps[number - 1], number - 1
        if expected.view is None:
            return None
        while first and steps[first - 1].view is None:
            first -= 1
        heard = {text for signals in self.signals[first:number] for text in signals}
        rows = differences(expected.view, expected.signals, self.views[number - 1], heard)
        return Mismatch(number, rows) if rows else None
