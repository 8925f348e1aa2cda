"""Says whether one run broke anything that another did not, whatever the code's names are."""

import re
from collections.abc import Iterable, Sequence

from gen.rig.journal import Violation, is_the_rigs_own

_REQUEST = re.compile(r"<([\w-]+)(?:@\w+)?>|the transfer of ([\w-]+)")
_CRASH = re.compile(r"(\w+)\(.* in (\S+) \(\S+:\d+\): (.*)", re.DOTALL)
_LEAK = " still names "


def beyond(ours: Sequence[Violation], theirs: Sequence[Violation]) -> list[Violation]:
    """Those of another property or component; or that hurt one more request, leak in one more
    table, or are another crash."""
    return [each for each in ours if _is_new(each, _beside(each, ours), _beside(each, theirs))]


def requests_in(violations: Iterable[Violation]) -> set[str]:
    found = (a or b for each in violations for a, b in _REQUEST.findall(each.detail))
    return {name for name in found if not is_the_rigs_own(name)}


def _beside(violation: Violation, others: Sequence[Violation]) -> list[Violation]:
    where = violation.property, violation.component
    return [each for each in others if (each.property, each.component) == where]


def _is_new(violation: Violation, ours: list[Violation], theirs: list[Violation]) -> bool:
    if not theirs:
        return True
    if violation.property == "NoCrash":
        return not any(_is_same_crash(violation, each) for each in theirs)
    if requests_in([violation]) - requests_in(theirs):
        return True
    # A table that takes another's place may only have been renamed.
    return bool(_tables([violation]) - _tables(theirs)) and len(_tables(ours)) > len(
        _tables(theirs)
    )


def _tables(violations: Sequence[Violation]) -> set[str]:
    return {each.detail.partition(_LEAK)[0] for each in violations if _LEAK in each.detail}


def _is_same_crash(first: Violation, second: Violation) -> bool:
    """An edit that keeps a crash may rename its function, rewrite its line or move it."""
    ours, theirs = _CRASH.match(first.detail), _CRASH.match(second.detail)
    if not (ours and theirs):
        return not (ours or theirs)
    is_same_error = (ours[1], first.step) == (theirs[1], second.step)
    return is_same_error or ours[2] == theirs[2] or ours[3] == theirs[3]
