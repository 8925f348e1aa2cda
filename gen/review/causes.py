"""Groups the differences that have the same symptoms, and so probably one cause."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gen.review.differences import Difference, Kind
from gen.rig.journal import Violation

# Which request or block it was, and how many.
_PARTICULAR = re.compile(r"<[^<>]*>|\b(?:[a-e]|extra\d+|other\d+)\b|\d+")
_SEVERAL = re.compile(r"#(?:[^\w#]+#)+")
# A leak is known by its table, whatever wraps that and whichever field has the id.
_TABLE = re.compile(r"^[\w.]*\.(_\w+)[\w.]*(?= still names)")
Symptom = tuple[str, ...]


@dataclass(frozen=True)
class Cause:
    differences: list[Difference]  # The first has the shortest trace.

    @property
    def shown(self) -> Difference:
        return self.differences[0]

    @property
    def findings(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.differences for name in _named(each)))

    @property
    def tried(self) -> int:
        """How many neighbouring schedules were run."""
        return sum(each.tried for each in self.differences)

    @property
    def violations(self) -> list[tuple[Violation, str]]:
        """One of each sort, with the test that has it."""
        found: dict[Symptom, tuple[Violation, str]] = {}
        for difference in self.differences:
            for each in difference.violations:
                found.setdefault(_of_violation(each), (each, difference.side.seen.test.id))
        return list(found.values())


def finding_of(difference: Difference) -> str | None:
    """A finding's test may also fail for a reason that has nothing to do with the finding."""
    test = difference.side.seen.test
    broken = {(each.property, each.component) for each in difference.violations}
    broken -= (
        difference.other.seen.breaches if difference.other and difference.other.applies else set()
    )
    is_shown = any((prop, where[0]) in broken for prop, where in test.breaks.items())
    # Where it is not applicable, the same steps may well break that for another cause.
    is_applicable = difference.side.release not in test.not_applicable
    return test.finding if is_shown and is_applicable else None


def _named(difference: Difference) -> list[str]:
    return difference.named or list(filter(None, [finding_of(difference)]))


def causes(differences: Sequence[Difference], *, is_one_edit: bool) -> list[Cause]:
    """Kinds stay apart, but for what leaves the model beside what is newly broken."""
    kinds: dict[Kind, list[Difference]] = {}
    for each in differences:
        kinds.setdefault(Kind.BROKEN if each.kind is Kind.OUT_OF_DATE else each.kind, []).append(
            each
        )
    groups = [g for alike in kinds.values() for g in ([alike] if is_one_edit else _groups(alike))]
    found = [Cause(sorted(group, key=rank)) for group in groups]
    return sorted(found, key=lambda cause: (list(Kind).index(cause.shown.kind), rank(cause.shown)))


def _groups(differences: Sequence[Difference]) -> list[list[Difference]]:
    """Group by first symptom. Groups that share one join, unless each has its own finding."""
    alike: dict[Symptom, list[Difference]] = {}
    for each in sorted(differences, key=rank):
        alike.setdefault(symptoms(each)[0], []).append(each)
    groups: list[list[Difference]] = []
    for group in sorted(alike.values(), key=lambda each: not _findings(each)):
        for other in list(groups):
            ours, theirs = _findings(group), _findings(other)
            is_apart = ours and theirs and ours.isdisjoint(theirs)
            if not is_apart and not _all_symptoms(group).isdisjoint(_all_symptoms(other)):
                groups.remove(other)
                group = other + group
        groups.append(group)
    return groups


def rank(difference: Difference) -> tuple[int, ...]:
    """A finding's trace is minimal, so it goes before a tour, unless that finding does not show."""
    is_named, test = bool(finding_of(difference)), difference.side.seen.test
    is_stray = bool(test.finding) and not is_named
    is_harmless = difference.kind is Kind.OUT_OF_DATE
    is_searched = (
        bool(difference.neighbour) if difference.kind is Kind.STILL_BROKEN else difference.tried > 0
    )
    return is_harmless, not is_searched, not test.has_trace, is_stray, not is_named, difference.step


def _findings(group: list[Difference]) -> set[str]:
    return {name for each in group for name in _named(each)}


def _all_symptoms(group: list[Difference]) -> set[Symptom]:
    return {symptom for each in group for symptom in symptoms(each)}


def symptoms(difference: Difference) -> list[Symptom]:
    rows = difference.mismatch.rows if difference.mismatch else ()
    found = [_of_violation(each) for each in difference.violations]
    found += [tuple(map(_general, (row.key, row.model, row.code))) for row in rows]
    return found or [(difference.side.seen.missed or "",)]


def _of_violation(violation: Violation) -> Symptom:
    """A line that raises is one cause on whichever engine it runs."""
    component = "" if violation.property == "NoCrash" else violation.component
    return violation.property, component, _general(_TABLE.sub(r"\1", violation.detail))


def _general(text: str) -> str:
    return _SEVERAL.sub("#", _PARTICULAR.sub("#", text))
