"""Holds what differs under a deployment against the neighbouring schedules, under that one."""

from dataclasses import replace

from gen.review import cases, confirming
from gen.review.cases import SampledTest
from gen.review.differences import Comparison, Difference, Kind
from gen.review.observations import CaseSearch
from gen.run.neighbours.goals import Goal, Mirror, Recurrence
from gen.run.neighbours.search import Result

SCHEDULES = 20  # Each also sends the deployment's follow-ups, which take most of its time.
MOST_SLID = 3  # A change of pace that breaks more runs than this is no chance.


def confirm(comparison: Comparison, ask: confirming.Ask) -> None:
    """The base is searched only if the verdict hangs on it."""
    found = comparison.differences
    fixed = [each for each in found if each.kind is Kind.FIXED and _is_sampled(each) and each.named]
    broken = [each for each in found if each.kind is Kind.BROKEN]
    if len(broken) > MOST_SLID or not all(map(_may_have_slid, broken)):
        broken = []
    judged = {}
    for side, own, kind in (("head", fixed, Kind.STILL_BROKEN), ("base", broken, Kind.SLID)):
        answers = ask(side, [*map(_search, own)]) if own else []
        for each, (results,) in zip(own, answers, strict=True):
            result = results[0] if results else Result()  # Its process may have died.
            is_unconfirmed = each.kind is Kind.FIXED and not result.tried
            judged[id(each)] = replace(
                each,
                kind=kind if result.found else Kind.UNCONFIRMED if is_unconfirmed else each.kind,
                tried=result.tried,
                neighbour=result.found,
            )
    comparison.differences = [judged.get(id(each), each) for each in found]


def _is_sampled(difference: Difference) -> bool:
    return isinstance(difference.side.seen.test, SampledTest)


def _may_have_slid(difference: Difference) -> bool:
    assert difference.other
    head, base = difference.side.seen, difference.other.seen
    is_comparable = _is_sampled(difference) and head.is_complete and base.is_complete
    return is_comparable and confirming.has_another_pace(head, base)


def _search(difference: Difference) -> CaseSearch:
    """From the run that does not fail, towards what the other broke."""
    failing, test, broken = difference.side.seen, difference.side.seen.test, difference.violations
    assert difference.other and isinstance(test, SampledTest)
    start, subject, windowed = difference.other.seen, test.case.subject, [*test.case.findings]
    goal: Goal = Mirror(start, failing, broken, windowed)
    finding = difference.named[0] if difference.kind is Kind.FIXED else None
    if finding:
        breaches = [(each.property, each.component) for each in broken]
        goal = Recurrence(start, breaches, broken[0].step, finding, windowed)
    key = cases.key(subject)
    return CaseSearch(
        subject.connector, [[goal]], SCHEDULES, subject=key, test=test.id, finding=finding
    )
