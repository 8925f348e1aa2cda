"""Finds the release that a tree behaves most like. A version file would not tell, for a branch."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from gen.review.expected import Expectations
from gen.review.observations import Observation

# A model that says less has fewer chances to be wrong, so being right must count too. But one
# test that rules a release out outweighs the few more that it has than its neighbour.
REFUTED = 20


def closest(
    observations: Iterable[Observation],
    releases: Sequence[str],
    expectations: Expectations,
    usual: Sequence[str] = (),
) -> list[str]:
    """The releases that fit equally well, oldest first. Of those, `usual` ones go before others."""
    score, errors = Counter[str](), Counter[str]()
    # A timed run is solved for one release, which would gain from it whatever the tree is.
    for seen in (each for each in observations if each.test.has_trace):
        reach = {r: expectations.reach(seen.test, r) for r in releases}
        if seen.test.has_lockstep:
            score.update(_by_tour(seen, reach, expectations))
        elif seen.test.breaks and not (seen.error or seen.missed):
            score.update(_by_finding(seen, [r for r in releases if reach[r]]))
        if seen.error:
            errors.update(r for r in releases if reach[r] >= max(len(seen.steps), 1))
    best = [r for r in releases if score[r] == max(score[each] for each in releases)]
    # A call that has gone is a moved API, unless the behaviour is another release's as well.
    if same := [r for r in best if r in usual]:
        return same
    return [r for r in best if errors[r] == min(errors[each] for each in best)]


def _by_tour(
    seen: Observation, reach: dict[str, float], expectations: Expectations
) -> dict[str, int]:
    """What no release's model expects is the tree's own doing, and counts against none."""
    partings = {r: expectations.parting(seen, r) for r in reach if reach[r]}
    agreed = {r: p.step - 1 if p else min(reach[r], len(seen.views)) for r, p in partings.items()}
    is_over = not (seen.error or seen.missed)
    return {
        r: -REFUTED * (p.step <= max(agreed.values())) if p else is_over and reach[r] == math.inf
        for r, p in partings.items()
    }


def _by_finding(seen: Observation, releases: list[str]) -> dict[str, int]:
    broken = {prop for prop, _ in seen.breaches}

    def is_right(release: str) -> bool:
        allowed = set(seen.test.shows_on.get(release, ()))
        return allowed & seen.test.breaks.keys() <= broken <= allowed

    right = {r: is_right(r) for r in releases}
    return {r: 1 if right[r] else -REFUTED for r in releases} if any(right.values()) else {}
