"""Compares what the base and the head did, one test at a time."""

import enum
import functools
from dataclasses import dataclass, field

from gen.review.observations import Observation
from gen.rig.journal import Violation
from gen.rig.lockstep import Mismatch, differences
from gen.run import harm
from gen.run.neighbours.search import Neighbour
from gen.run.verdicts import Outcome, Verdict

LOST = "whose steps the head cannot take"


class Kind(enum.StrEnum):
    BROKEN = "newly broken"
    STILL_BROKEN = "not fixed"  # The test passes, and a neighbour of it does not.
    SLID = "broken on the base too"  # in a neighbour of the test
    OUT_OF_DATE = "model out of date"
    UNCONFIRMED = "perhaps fixed"  # The test passes, and no neighbour of it could run.
    FIXED = "newly fixed"

    @property
    def is_gone(self) -> bool:
        """Whether it is the base that fails the test."""
        return self in (Kind.STILL_BROKEN, Kind.UNCONFIRMED, Kind.FIXED)


@dataclass(frozen=True)
class Side:
    """One test on one tree, and the release that the tree is judged as."""

    seen: Observation
    release: str

    @functools.cached_property
    def verdict(self) -> Verdict:
        return self.seen.verdict_on(self.release)

    @property
    def applies(self) -> bool:
        test = self.seen.test
        return self.release in test.releases and self.release not in test.not_applicable

    @property
    def is_comparable(self) -> bool:
        return self.applies and self.seen.is_complete

    @property
    def is_stopped(self) -> bool:
        """Whether the rig could not take a step that the release's model can."""
        return bool(self.seen.error) and self.verdict.outcome is Outcome.ERROR


@dataclass(frozen=True)
class Difference:
    kind: Kind
    side: Side  # where it fails: the base if it is gone, and else the head
    violations: list[Violation] = field(default_factory=list)  # that the other side does not have
    mismatch: Mismatch | None = None
    other: Side | None = None
    # These come from the search of its neighbours.
    tried: int = 0
    neighbour: Neighbour | None = None  # that breaks the same on the other side
    named: list[str] = field(default_factory=list)  # the findings that explain it
    of_fix: "Difference | None" = None  # if this is a neighbour of a test that seemed fixed

    @property
    def step(self) -> int:
        """The rig's step at which it shows."""
        if self.violations:
            return self.violations[0].step or len(self.side.seen.steps)
        return self.mismatch.step if self.mismatch else len(self.side.seen.steps)


@dataclass
class Comparison:
    compared: int = 0
    differences: list[Difference] = field(default_factory=list)
    known: dict[str, None] = field(default_factory=dict)  # findings that show on both
    head_only: dict[str, None] = field(default_factory=dict)  # with no base to compare
    as_modelled: list[str] = field(default_factory=list)  # tests that changed as the models do
    failed_before: list[str] = field(default_factory=list)  # tests that fail on both, unexpectedly
    left_out: dict[str, list[Observation]] = field(default_factory=dict)  # by reason
    errors: dict[tuple[str, str], list[Observation]] = field(default_factory=dict)  # side, cause

    def add(self, base: Side, head: Side) -> None:
        test, seen = head.seen.test, head.seen
        if base.is_stopped:
            self.add_error("base", base)
            if head.is_stopped:
                self.add_error("head", head)
            return
        if head.release not in test.releases:
            return self._leave_out("head", head)
        # Where the base says nothing, the head is judged by its own release.
        new = _beyond(seen, base.seen) if base.is_comparable else head.verdict.unexpected
        mismatch, is_stopped = head.verdict.mismatch, head.is_stopped
        is_shared = mismatch and mismatch == base.seen.verdict_on(head.release).mismatch
        if is_shared and base.is_comparable:
            # The model says no more of either, but the base has shown that the steps can be taken.
            mismatch, is_stopped = _first_mismatch(base.seen, seen), bool(seen.error)
        if is_stopped and not new:
            return self.add_error("head", head)
        if all(side.is_comparable and side.seen.shows_finding for side in (base, head)):
            self.known[test.finding or ""] = None
        is_missed = seen.missed and not base.seen.missed and head.verdict.outcome is Outcome.ERROR
        if new:
            self.differences.append(Difference(Kind.BROKEN, head, new, mismatch, base))
        elif mismatch or is_missed:
            self.differences.append(Difference(Kind.OUT_OF_DATE, head, mismatch=mismatch))
        elif {base.release, head.release} <= test.not_applicable.keys():
            return
        elif not base.is_comparable:
            if not base.seen.shows_finding:
                self.head_only |= dict.fromkeys(head.verdict.findings)
            return self._leave_out("base", base)
        elif not head.is_comparable:
            return self._leave_out("head", head)
        else:
            self._add_harmless(base, head)
        self.compared += 1

    def add_unstarted(self, head: Side) -> None:
        """A test of a connector that did not start on the head, and so was not run on the base."""
        (self.add_error if head.is_stopped else self._leave_out)("head", head)

    def _add_harmless(self, base: Side, head: Side) -> None:
        if gone := _only_in(base.seen, head.seen):
            self.differences.append(Difference(Kind.FIXED, base, gone, other=head))
        elif head.seen.verdict_on(base.release).mismatch != base.verdict.mismatch:
            self.as_modelled.append(head.seen.test.id)
        if head.verdict.mismatch or head.verdict.unexpected:
            self.failed_before.append(head.seen.test.id)

    def add_error(self, name: str, side: Side) -> None:
        self.errors.setdefault((name, side.seen.error or ""), []).append(side.seen)

    def _leave_out(self, name: str, side: Side) -> None:
        why = f"whose steps the {name} cannot take"
        why = why if side.applies else f"not applicable to {side.release}"
        self.left_out.setdefault(why, []).append(side.seen)


def _beyond(seen: Observation, other: Observation) -> list[Violation]:
    """The first of each property."""
    found = harm.beyond(seen.all_violations, other.all_violations)
    return [
        each for n, each in enumerate(found) if each.property not in {v.property for v in found[:n]}
    ]


def _only_in(seen: Observation, other: Observation) -> list[Violation]:
    kept = {(each.property, each.component) for each in other.all_violations}
    return [each for each in seen.violations if (each.property, each.component) not in kept]


def _first_mismatch(base: Observation, head: Observation) -> Mismatch | None:
    """Where the head first differs from the base, in the steps that both have taken."""
    steps = zip(base.views, base.signals, head.views, head.signals, strict=False)
    found = (Mismatch(n, differences(*each), "base") for n, each in enumerate(steps, 1))
    return next((each for each in found if each.rows), None)
