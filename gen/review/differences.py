"""Compares what the base and the head did, one test at a time."""

import enum
import math
from dataclasses import dataclass, field

from gen.review.expected import Expectations, Parting, between
from gen.review.observations import Observation
from gen.rig.journal import Violation


class Kind(enum.StrEnum):
    BROKEN = "newly broken"
    OUT_OF_DATE = "model out of date"
    FIXED = "newly fixed"


@dataclass(frozen=True)
class Side:
    seen: Observation
    release: str


@dataclass(frozen=True)
class Difference:
    kind: Kind
    side: Side  # where it fails: the base if it is fixed, and else the head
    violations: list[Violation] = field(default_factory=list)  # that the other side does not have
    parting: Parting | None = None

    @property
    def step(self) -> int:
        """The rig's step at which it shows."""
        if self.violations:
            return self.violations[0].step or len(self.side.seen.steps)
        return self.parting.step if self.parting else len(self.side.seen.steps)


@dataclass
class Comparison:
    expectations: Expectations
    compared: int = 0
    differences: list[Difference] = field(default_factory=list)
    known: dict[str, None] = field(default_factory=dict)  # findings that show on both
    as_modelled: list[str] = field(default_factory=list)  # tests that changed as the models do
    failed_before: list[str] = field(default_factory=list)  # tests that fail on both, unforeseen
    left_out: dict[str, list[Observation]] = field(default_factory=dict)  # by reason
    errors: dict[tuple[str, str], list[Observation]] = field(default_factory=dict)  # side, cause

    def add(self, base: Side, head: Side) -> None:
        test, seen = head.seen.test, head.seen
        parting = self.expectations.parting(seen, head.release)
        if self._is_stopped(base):
            self.errors.setdefault(("base", base.seen.error or ""), []).append(base.seen)
            if self._is_stopped(head):
                self.errors.setdefault(("head", seen.error or ""), []).append(seen)
            return
        if head.release not in test.releases:
            return self._leave_out(head, "head")
        # Where the base says nothing, the head is held against its own release.
        is_paired = self._speaks(base)
        new = self._beyond(seen, base.seen) if is_paired else self._unforeseen(head)
        is_stopped = self._is_stopped(head)
        if parting and is_paired and self.expectations.parting(base.seen, head.release) == parting:
            # The model says no more of either, but the base has shown that the steps can be taken.
            parting, is_stopped = between(base.seen, seen), bool(seen.error)
        if is_stopped and not new:
            self.errors.setdefault(("head", seen.error or ""), []).append(seen)
            return
        if is_paired and seen.shows_finding and base.seen.shows_finding and self._speaks(head):
            self.known[test.finding or ""] = None
        if new:
            self.differences.append(Difference(Kind.BROKEN, head, new, parting))
        elif parting or (seen.missed and self._is_vouched(head) and not base.seen.missed):
            self.differences.append(Difference(Kind.OUT_OF_DATE, head, parting=parting))
        elif base.release == head.release and base.release in test.not_applicable:
            return
        elif not is_paired:
            return self._leave_out(base, "base")
        elif not self._speaks(head):
            return self._leave_out(head, "head")
        else:
            self._add_harmless(base, head)
        self.compared += 1

    def _add_harmless(self, base: Side, head: Side) -> None:
        test, parting = head.seen.test, self.expectations.parting
        if gone := self._beyond(base.seen, head.seen):
            self.differences.append(Difference(Kind.FIXED, base, gone))
        elif parting(head.seen, base.release) != parting(base.seen, base.release):
            self.as_modelled.append(test.id)
        if parting(head.seen, head.release) or self._unforeseen(head):
            self.failed_before.append(test.id)

    def _leave_out(self, side: Side, name: str) -> None:
        seen, release = side.seen, side.release
        reason = f"whose steps the {name} cannot take"
        if release not in seen.test.releases or release in seen.test.not_applicable:
            reason = f"not applicable to {release}"
        self.left_out.setdefault(reason, []).append(seen)

    def _speaks(self, side: Side) -> bool:
        """Whether the test ran to its end there, and its outcome means what it should."""
        test, has_ended = side.seen.test, not (side.seen.error or side.seen.missed)
        return has_ended and side.release in {*test.releases} - test.not_applicable.keys()

    def _is_vouched(self, side: Side) -> bool:
        """Whether its release can take the last step that began."""
        return self.expectations.reach(side.seen.test, side.release) >= max(len(side.seen.steps), 1)

    def _is_stopped(self, side: Side) -> bool:
        """After the code has parted from the model, a later step may well make no sense."""
        has_parted = self.expectations.parting(side.seen, side.release)
        return bool(side.seen.error) and self._is_vouched(side) and not has_parted

    def _beyond(self, seen: Observation, other: Observation) -> list[Violation]:
        return [v for v in seen.violations if (v.property, v.component) not in other.breaches]

    def _unforeseen(self, side: Side) -> list[Violation]:
        test = side.seen.test
        reach = self.expectations.reach(test, side.release)
        allowed = [*test.shows_on.get(side.release, ()), *test.unavoidable.get(side.release, ())]
        within = (each for each in side.seen.violations if (each.step or math.inf) <= reach)
        return [each for each in within if each.property not in allowed]
