"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.multi.phases import Phase, phase_of
from spec.connectors.multi.protocol import is_idle_in_handshake
from spec.connectors.multi.state import State
from spec.connectors.offloading.state import Presence
from spec.frame.sizes import REQUESTS


@sometimes
def NixlWinsOverAHit(s: State) -> bool:
    return any(phase_of(s, r) is Phase.READING_WHAT_THE_TIER_HAS for r in REQUESTS)


@sometimes
def TierServesAFailedRead(s: State) -> bool:
    return s.history.fault and any(job.is_load for job in s.offloading.jobs)


# The windows of findings. The rig recognises the same ones from outside events.


@sometimes
def OffloadingWinsOverNixl(s: State) -> bool:
    return not s.history.fault and any(job.is_load for job in s.offloading.jobs)


@sometimes
def OffloadingWinsBeforeHandshake(s: State) -> bool:
    return is_idle_in_handshake(s)


@sometimes
def TierHasAFailedRead(s: State) -> bool:
    return any(
        s.is_reserved[r] and s.offloading.tier[r].presence is Presence.READY for r in REQUESTS
    )


@sometimes
def ReadTakesTheBlockOfAStore(s: State) -> bool:
    return s.offloading.load_under_store and any(pull.is_reading for pull in s.pulls)
