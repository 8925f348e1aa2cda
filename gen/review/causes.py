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
        return list(dict.fromkeys(filter(None, map(finding_of, self.differences))))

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
    is_shown = any((prop, where[0]) in broken for prop, where in test.breaks.items())
    # Where it is not applicable, the same steps may well break that for another cause.
    is_applicable = difference.side.release not in test.not_applicable
    return test.finding if is_shown and is_applicable else None


def causes(differences: Sequence[Difference], *, is_one_edit: bool) -> list[Cause]:
    """What is fixed never joins what is broken."""
    fixed = [each for each in differences if each.kind is Kind.FIXED]
    others = [each for each in differences if each.kind is not Kind.FIXED]
    groups = [others, fixed] if is_one_edit else [*_groups(others), *_groups(fixed)]
    found = [Cause(sorted(group, key=_rank)) for group in groups if group]
    return sorted(found, key=lambda cause: (list(Kind).index(cause.shown.kind), _rank(cause.shown)))


def _groups(differences: Sequence[Difference]) -> list[list[Difference]]:
    """Group by first symptom. Groups that share one join, unless each has its own finding."""
    alike: dict[Symptom, list[Difference]] = {}
    for each in sorted(differences, key=_rank):
        alike.setdefault(_symptoms(each)[0], []).append(each)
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


def _rank(difference: Difference) -> tuple[int, ...]:
    """A finding's trace is minimal, so it goes before a tour, unless that finding does not show."""
    is_named, test = bool(finding_of(difference)), difference.side.seen.test
    is_stray = bool(test.finding) and not is_named
    is_harmless = difference.kind is Kind.OUT_OF_DATE
    return is_harmless, not test.has_trace, is_stray, not is_named, difference.step


def _findings(group: list[Difference]) -> set[str]:
    return set(filter(None, map(finding_of, group)))


def _all_symptoms(group: list[Difference]) -> set[Symptom]:
    return {symptom for each in group for symptom in _symptoms(each)}


def _symptoms(difference: Difference) -> list[Symptom]:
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
