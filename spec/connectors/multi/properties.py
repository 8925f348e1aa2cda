"""The four properties that the frame lacks, the view, and what a check must reach."""

from model import LeadsTo, invariant, liveness, sometimes, terminal, view
from spec.connectors.multi.actions import leases_end
from spec.connectors.multi.connector import D, P
from spec.connectors.multi.phases import Phase, phase_of
from spec.connectors.multi.state import Child, Handshake, Pull, Read, Recv, State
from spec.connectors.offloading.connector import steps
from spec.connectors.offloading.connector.outside import copier_view
from spec.connectors.offloading.connector.state import Presence
from spec.frame import progress
from spec.frame.outside import View, engine_view
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.engine import Role


@view
def engines_network_and_copier(s: State) -> View:
    network: View = {
        "network.handshaking": s.handshake is Handshake.PENDING,
        "network.reads": [NAMES[r] for r in REQUESTS if s.pulls[r].read is Read.POSTED],
    }
    return engine_view(s, P) | engine_view(s, D) | network | copier_view(s)


@invariant
def CleanAtRest(s: State) -> bool:
    """A release that is still queued is exempt: D's next step sends it."""
    if s.history.crashed or not _is_at_rest(s):
        return True
    return (
        s.offloading.is_clean
        and all(child is Child.NONE for child in s.chosen)
        and all(pull == Pull(queued=pull.queued) for pull in s.pulls)
    )


@liveness(role=(P, D), r=REQUESTS)
def BlocksFreed(s: State, role: Role, r: int) -> LeadsTo:
    return progress.blocks_freed(s, role.engine(s).requests[r])


@liveness(role=(P, D), r=REQUESTS, unfair=[leases_end])
def FreedWithoutTimeout(s: State, role: Role, r: int) -> LeadsTo:
    return progress.freed_without_timeout(s, role.engine(s).requests[r])


@liveness(role=(P, D), r=REQUESTS)
def RequestEnds(s: State, role: Role, r: int) -> LeadsTo:
    return progress.request_ends(s, role.engine(s).requests[r])


def _is_at_rest(s: State) -> bool:
    return not (s.decode.in_forward_pass or steps.is_busy(s, D))


@terminal
def IsOver(s: State) -> bool:
    return s.history.crashed or _is_at_rest(s)


@sometimes
def NixlWinsOverAHit(s: State) -> bool:
    return any(phase_of(s, r) is Phase.READING_WHAT_THE_TIER_HAS for r in REQUESTS)


@sometimes
def TierServesAFailedRead(s: State) -> bool:
    return s.history.fault and any(job.is_load for job in s.offloading.jobs)


# The windows of findings. The rig tells the same ones from outside events.


@sometimes
def OffloadingWinsOverNixl(s: State) -> bool:
    return not s.history.fault and any(job.is_load for job in s.offloading.jobs)


@sometimes
def OffloadingWinsBeforeHandshake(s: State) -> bool:
    return s.handshake is Handshake.PENDING and any(
        s.pulls[r].queued is Recv.RELEASE and s.offloading.jobs[r].is_load for r in REQUESTS
    )


@sometimes
def TierHasAFailedRead(s: State) -> bool:
    return any(
        s.is_reserved[r] and s.offloading.tier[r].presence is Presence.READY for r in REQUESTS
    )


@sometimes
def ReadTakesTheBlockOfAStore(s: State) -> bool:
    return s.offloading.load_under_store and any(pull.read is Read.POSTED for pull in s.pulls)
