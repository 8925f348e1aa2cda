"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.multi.phases import Phase, phase_of
from spec.connectors.multi.state import State
from spec.frame.sizes import REQUESTS


@sometimes
def NixlWinsOverAHit(s: State) -> bool:
    return any(phase_of(s, r) is Phase.READING_WHAT_THE_TIER_HAS for r in REQUESTS)


@sometimes
def TierServesAFailedRead(s: State) -> bool:
    return s.history.fault and any(job.is_load for job in s.offloading.jobs)
