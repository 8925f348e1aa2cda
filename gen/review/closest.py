"""Finds the release that a tree behaves most like. For a branch, no version would say."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from gen.review.observations import Observation
from gen.run.verdicts import Outcome, Verdict

# A model that says less has fewer chances to be wrong, so being right must count too. But one
# test that rules a release out outweighs the few more that it has than its neighbour.
REFUTED = 20


def closest(
    observations: Iterable[Observation], releases: Sequence[str], likely: Sequence[str] = ()
) -> list[str]:
    """The releases that fit equally well, oldest first; or of those, the first `likely` one."""
    score, errors = Counter[str](), Counter[str]()
    # A timed run is solved for one release, which would gain from it whatever the tree is.
    for seen in (each for each in observations if each.test.has_trace):
        every = {release: seen.verdict_on(release) for release in releases}
        verdicts = {r: v for r, v in every.items() if v.outcome is not Outcome.NOT_APPLICABLE}
        if seen.test.has_lockstep:
            score.update(_by_tour(seen, verdicts))
        elif seen.test.breaks and not all(v.outcome.is_failure for v in verdicts.values()):
            score.update({r: -REFUTED if v.outcome.is_failure else 1 for r, v in verdicts.items()})
        if seen.error:
            errors.update(r for r, v in verdicts.items() if v.outcome is Outcome.ERROR)
    best = [r for r in releases if score[r] == max(score[each] for each in releases)]
    # A call that has gone is a moved API, unless the behaviour is another release's as well.
    if same := [r for r in likely if r in best]:
        return same[:1]
    return [r for r in best if errors[r] == min(errors[each] for each in best)]


def _by_tour(seen: Observation, verdicts: dict[str, Verdict]) -> dict[str, int]:
    """What no release's model expects is the tree's own doing, and counts against none."""
    reach = {release: seen.test.on(release).reach for release in verdicts}
    agreed = [
        v.mismatch.step - 1 if v.mismatch else min(reach[r], len(seen.views))
        for r, v in verdicts.items()
    ]
    return {
        r: -REFUTED * (v.mismatch.step <= max(agreed))
        if v.mismatch
        else seen.is_complete and reach[r] == math.inf
        for r, v in verdicts.items()
    }
