"""All that is random about one run, drawn from Hypothesis's strategies before it starts."""

import itertools
import random
from dataclasses import dataclass, replace
from typing import Any

import hypothesis
from hypothesis import strategies as st

from gen.fuzz.world import NAMES, Odds, odds_of
from gen.rig import steps
from gen.rig.deployment import Deployment
from gen.run.deployments import strategies
from gen.run.deployments.orderings import Ordering
from gen.run.deployments.space import Space
from gen.run.deployments.subjects import Subject

STEPS = 150
_BYTES = 2**13  # of randomness for each plan, which uses about a tenth of them
_POOL = (2, 1, 3, 4)  # in prompts
_SETTINGS: dict[str, tuple[Any, ...]] = {  # of `cluster.start`, as far as a rig has them
    **dict.fromkeys(("blocks", "decode_blocks", "prefill_blocks", "room"), _POOL),
    "tier_chunks": (2, 4),
    "first": ("nixl", "offloading"),
    "routing": ("sequential", "concurrent"),
    "transfer_mode": ("request", "layerwise"),
}


@dataclass(frozen=True)
class Plan:
    deployment: Deployment
    start: str  # the first step
    requests: int
    warm: int  # how many of their prompts are in the store already
    weights: dict[str, int]  # by step
    picks: bytes  # two for each step: which kind, and which of that kind
    skips_follow_ups: bool  # They cost more than the steps, and depend little on them.


def plans(subject: Subject) -> st.SearchStrategy[Plan]:
    odds = {step: odds_of(step) for step in steps.signatures(subject.connector)}
    starts = _starts(subject)

    @st.composite
    def drawn(draw: st.DrawFn) -> Plan:
        start, has_faults = draw(starts), draw(st.booleans())
        deployment = draw(strategies.deployments(_space_of(subject, start)))
        deployment = deployment if has_faults else replace(deployment, fault=None)
        weights = {s: draw(_weight(o)) * (has_faults or not o.is_fault) for s, o in odds.items()}
        return Plan(
            deployment,
            start,
            draw(st.sampled_from((1, 2, 3, 4, len(NAMES)))),  # A few leave an engine idle.
            draw(st.integers(0, 3)),
            weights,
            draw(st.binary(min_size=2 * STEPS, max_size=2 * STEPS)),
            # With a fault, the calls that it strikes would differ in the test that is written.
            draw(st.sampled_from((False, True, True))) and not deployment.fault,
        )

    return drawn()


def draw(strategy: st.SearchStrategy[Plan], source: random.Random) -> Plan:
    """Hypothesis's own search makes many near copies of each plan, and each costs a cluster."""
    found: list[Plan] = []

    @hypothesis.settings(database=None, verbosity=hypothesis.Verbosity.quiet)
    @hypothesis.given(strategy)
    def keep(plan: Plan) -> None:
        found.append(plan)

    while not found:
        keep.hypothesis.fuzz_one_input(source.randbytes(_BYTES))  # type: ignore[attr-defined]
    return found[0]


def cross(subject: Subject, old: Plan, new: Plan, source: random.Random) -> Plan:
    """A plan near `old`: it ends as the new one does, and has a few of that one's choices."""
    space, cut = _space_of(subject, old.start), 2 * source.randrange(STEPS)
    values, others = space.values_of(old.deployment), space.values_of(new.deployment)
    names = [name for name, choices in space.choices.items() if others[name] in choices]
    values |= {name: others[name] for name in source.sample(names, source.randrange(4))}
    fault = source.choice([old, new]).deployment.fault
    deployment = replace(space.build(values), fault=fault)
    deployment = old.deployment if space.unsupported(deployment) else deployment
    return replace(
        old,
        deployment=deployment,
        picks=old.picks[:cut] + new.picks[cut:],
        skips_follow_ups=new.skips_follow_ups and not deployment.fault,
    )


def _space_of(subject: Subject, start: str) -> Space:
    return subject.space_for({Ordering("", (start,)).is_pair})


def _starts(subject: Subject) -> st.SearchStrategy[str]:
    keywords = steps.signatures(subject.connector)["start"].parameters
    choices = {key: each for key, each in _SETTINGS.items() if key in keywords}
    if subject.target:
        choices |= {"pair": (False, True), "loads": ("async", "sync")}
    starts = (
        f"cluster.start({', '.join(f'{k}={v!r}' for k, v in zip(choices, row, strict=True))})"
        for row in itertools.product(*choices.values())
    )
    return st.sampled_from([each for each in starts if subject.takes(Ordering("", (each,)))])


def _weight(odds: Odds) -> st.SearchStrategy[int]:
    """Swarm testing: each run has its own weights, and a step that is rare holds a window open."""
    factors = (0, 0, 4, 8) if odds.is_optional or odds.is_fault else (4, 4, 8, 1)
    return st.sampled_from([odds.weight * factor for factor in factors])
