"""Names a tour's test after the events and actions in it."""

import itertools
import re
from collections.abc import Collection, Sequence

from model.tours.goals import Goal, Kind

LENGTH = 80  # what fits on the line of its `def`


def name_tour(
    aim: Goal, events: Sequence[Goal], own: Collection[Goal], scenario: str, taken: Collection[str]
) -> str:
    """A name that is not taken. `events` are in order, and no earlier scenario has `own`."""
    ranked = sorted(events, key=lambda each: (each not in own, each != aim))
    if aim.kind is Kind.EVENT or (ranked and aim.kind is Kind.BRANCH):
        lead = [aim] if aim in own and aim in events else ranked[:1]
        options = [lead] if aim.kind is not Kind.EVENT or aim in lead else []
        options += [[each for each in events if each in (*lead, other)] for other in [aim, *ranked]]
    else:
        options = [[aim], *([aim, each] for each in ranked)]
    plain = [_words(" then ".join(f"{g.subject} {g.phase}" for g in each)) for each in options]
    # A name that another scenario has says less than one with this scenario in it.
    prefixed = [f"{_words(scenario)}_{name}".strip("_") for name in plain]
    names = [*plain, *prefixed] if any(each in own for each in options[0]) else prefixed
    stem = (prefixed[0] + "_")[: LENGTH - 3].rpartition("_")[0] or "tour"
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    candidates = itertools.chain(names, [stem], numbered)
    return next(each for each in candidates if 0 < len(each) <= LENGTH and each not in taken)


def _words(text: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"'s\b", "", text).lower()))
