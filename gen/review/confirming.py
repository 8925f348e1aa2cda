"""Holds what seems newly fixed or newly broken against the neighbouring schedules."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from gen.review import causes
from gen.review.differences import Comparison, Difference, Kind, Side
from gen.review.observations import Observation
from gen.run.neighbours.goals import Finding, Goal, Mirror, Recurrence, findings_beside
from gen.run.neighbours.search import Neighbour, Result, Search
from gen.run.record import Record

TESTS_A_FIX = 3  # of the tests that one fix has cured, those whose neighbours are searched

Ask = Callable[[str, Sequence[Search]], list[list[list[Result]]]]  # runs searches on one side
Excused = Callable[[Observation, Observation], Observation]  # see blame.excused
_Bug = list[Difference]  # those that seem to have one cause


def confirm(comparison: Comparison, ask: Ask, excused: Excused) -> None:
    """The head is searched first, since a fix may turn out to break something else."""
    confirming = _Confirming(ask)
    fixed = [each for each in comparison.differences if each.kind is Kind.FIXED]
    rest = [each for each in comparison.differences if each.kind is not Kind.FIXED]
    for each in confirming.with_recurrences(fixed):
        seen = excused(each.side.seen, each.of_fix.side.seen) if each.of_fix else None
        if seen and seen.error:
            comparison.add_error("head", replace(each.side, seen=seen))
        else:
            rest.append(each)
    found = confirming.with_mirrors(rest)
    # A test that passes only because something else is broken has shown no fix.
    spoilt = {_name(each.of_fix) for each in found if each.of_fix and each.kind is Kind.BROKEN}
    comparison.differences = [
        each for each in found if not (each.kind is Kind.FIXED and _name(each) in spoilt)
    ]


class _Confirming:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._findings: dict[tuple[str, str], list[Finding]] = {}

    def with_recurrences(self, fixed: Sequence[Difference]) -> list[Difference]:
        bugs = _bugs(fixed, causes.rank)
        searches = [
            Search(_connector(bug[0]), [list(map(self._recurrence, _searched(bug)))])
            for bug in bugs
        ]
        found = []
        for bug, (results,) in zip(bugs, self._ask("head", searches) if bugs else [], strict=True):
            if any(each.found for each in results):
                kind = Kind.STILL_BROKEN
            else:
                kind = Kind.FIXED if any(each.tried for each in results) else Kind.UNCONFIRMED
            for difference, result in zip(bug, results, strict=False):
                found += [_stray(difference, result.stray)] if result.stray else []
                found.append(_with(difference, kind, result))
            found += [replace(each, kind=kind) for each in bug[len(results) :]]
        return found

    def with_mirrors(self, differences: Sequence[Difference]) -> list[Difference]:
        doubtful = [each for each in differences if self._may_have_slid(each)]
        certain = {
            _name(e) for e in differences if e.kind is Kind.BROKEN and not self._may_have_slid(e)
        }
        # A test that no finding explains is the likeliest to end the search.
        bugs = _bugs(
            [each for each in doubtful if _name(each) not in certain],
            lambda each: (bool(self._explaining(each)), *causes.rank(each)),
        )
        by_connector: dict[str, list[_Bug]] = {}
        for bug in bugs:
            by_connector.setdefault(_connector(bug[0]), []).append(bug)
        searches = [
            Search(name, [list(map(self._mirror, bug)) for bug in own])
            for name, own in by_connector.items()
        ]
        answers = self._ask("base", searches) if searches else []
        searched = {}
        for own, answer in zip(by_connector.values(), answers, strict=True):
            for bug, results in zip(own, answer, strict=True):
                for each, result in zip(bug, results, strict=False):
                    judged = _with(each, Kind.SLID if result.found else Kind.BROKEN, result)
                    known = self._explaining(each) if result.found else []
                    searched[id(each)] = replace(judged, named=known)
        return [searched.get(id(each), each) for each in differences]

    def _may_have_slid(self, difference: Difference) -> bool:
        """Not if the head kept the base's pace up to `settle`, and met no finding of the base's."""
        head, base = difference.side.seen, difference.other
        if difference.kind is not Kind.BROKEN or not (base and base.is_comparable):
            return False
        has_slid = has_another_pace(head, base.seen)
        return head.is_complete and (has_slid or bool(self._explaining(difference)))

    def _explaining(self, difference: Difference) -> list[str]:
        """The base's findings that break this, and through whose windows the head went."""
        assert difference.other
        seen, findings = difference.side.seen, self._findings_of(difference.other)
        return [f.name for f in findings if any(f.explains(seen, v) for v in difference.violations)]

    def _recurrence(self, difference: Difference) -> Goal:
        assert difference.other
        broken = difference.violations
        return Recurrence(
            difference.other.seen,
            [(each.property, each.component) for each in broken],
            broken[0].step,
            causes.finding_of(difference),
            self._findings_of(difference.other),
        )

    def _mirror(self, difference: Difference) -> Goal:
        assert difference.other
        head, base = difference.side.seen, difference.other
        start = Record(steps=head.steps) if difference.of_fix else base.seen
        return Mirror(start, head, difference.violations, self._findings_of(base))

    def _findings_of(self, side: Side) -> list[Finding]:
        if (key := (side.seen.test.connector, side.release)) not in self._findings:
            self._findings[key] = findings_beside(side.seen.test, side.release)
        return self._findings[key]


def has_another_pace(head: Record, base: Record) -> bool:
    """Up to `settle`."""
    count = len(head.steps) - 1
    ours, theirs = ((each.views[:count], each.signals[:count]) for each in (head, base))
    return ours != theirs


def _connector(difference: Difference) -> str:
    return difference.side.seen.test.connector


def _name(difference: Difference) -> tuple[str, ...]:
    finding = causes.finding_of(difference)
    return _connector(difference), *([finding] if finding else causes.symptoms(difference)[0])


def _bugs(
    differences: Iterable[Difference], key: Callable[[Difference], tuple[int, ...]]
) -> list[_Bug]:
    bugs: dict[tuple[str, ...], _Bug] = {}
    for each in sorted(differences, key=key):
        bugs.setdefault(_name(each), []).append(each)
    return list(bugs.values())


def _searched(bug: _Bug) -> _Bug:
    """A timed run comes last, and repeats a finding's own trace."""
    return [each for each in bug[:TESTS_A_FIX] if each.side.seen.test.has_trace] or bug[:1]


def _with(difference: Difference, kind: Kind, result: Result) -> Difference:
    return replace(difference, kind=kind, tried=result.tried, neighbour=result.found)


def _stray(fixed: Difference, neighbour: Neighbour) -> Difference:
    assert fixed.other
    seen = Observation(test=fixed.side.seen.test, **vars(neighbour.record))
    head = Side(seen, fixed.other.release)
    return Difference(Kind.BROKEN, head, neighbour.violations, other=fixed.side, of_fix=fixed)
