"""The windows of findings. The rig recognises the same ones from outside events.

An assumption excludes only the step by which the outside world enters its finding's window.
"""

from model import sometimes
from spec.connectors.multi.settings import FIRST
from spec.connectors.multi.state import State
from spec.connectors.nixl_pull import decode
from spec.connectors.nixl_pull.state import Handshake, Recv, Transfer
from spec.connectors.offloading.state import Presence, Stage
from spec.frame import router
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.pair import D_BLOCKS
from spec.frame.sizes import REQUESTS

sometimes(decode.AbortInDecodeQueue)
sometimes(decode.AbortBeforeHandshake)


def _is_in_tier(s: State, r: int) -> bool:
    return s.offloading.tier[r].presence is Presence.READY


@sometimes
def OffloadingWinsOverNixl(s: State) -> bool:
    """A request that the tier will serve is on its way. Whatever follows, NIXL only releases it."""
    return FIRST == "offloading" and any(
        s.routes[r].stage is router.Stage.AT_PREFILL and _is_in_tier(s, r) for r in REQUESTS
    )


@sometimes
def OffloadingWinsBeforeHandshake(s: State) -> bool:
    """The tier's last load has ended while a release waits for the handshake, and no read does."""
    jobs = s.offloading.jobs
    return (
        s.handshake is Handshake.PENDING
        and any(s.pulls[r].ready is Recv.RELEASE and jobs[r].is_load for r in REQUESTS)
        and not any(job.stage is Stage.SUBMITTED for job in jobs)
        and not any(pull.do_remote_prefill or pull.ready is Recv.READ for pull in s.pulls)
    )


@sometimes
def TierHasAFailedRead(s: State) -> bool:
    """It is to be looked up again, and its prompt fills more than half the pool."""
    return (RECOMPUTES and D_BLOCKS < 2) and any(
        Transfer.ERR in s.pulls[r].transfers and s.decode.requests[r].is_live and _is_in_tier(s, r)
        for r in REQUESTS
    )


@sometimes
def ReadTakesTheBlockOfAStore(s: State) -> bool:
    """It has written there, and the store has yet to copy."""
    return any(
        job.is_pending_store and job.block == pull.local_block and Transfer.DONE in pull.transfers
        for job in s.offloading.jobs
        for pull in s.pulls
    )
