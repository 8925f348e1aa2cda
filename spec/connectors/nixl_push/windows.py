"""The windows of findings. The rig recognises the same ones from outside events.

An assumption excludes only the step by which the outside world enters its finding's window.
"""

from model import sometimes
from spec.connectors.nixl_push.phases import is_registration_sent
from spec.connectors.nixl_push.settings import IS_CONCURRENT, LACKS_TRANSFER_ID, REUSES_ID
from spec.connectors.nixl_push.state import Queued, State, Transfer
from spec.frame import router
from spec.frame.children import CHILDREN, SHARE_PARAMS, source_of
from spec.frame.pair import D_BLOCKS
from spec.frame.router import Stage
from spec.frame.sizes import BLOCKS, REQUESTS
from spec.vllm.engine import Status


@sometimes
def AbortOnBothEngines(s: State) -> bool:
    return any(
        on_d.awaits_recving
        and (on_d.status is Status.FINISHED or s.decode.aborts_queue[r])
        and (s.holds[r].changes[-1].not_processed or s.prefill.aborts_queue[r])
        and s.prefill.requests[r].status is not Status.FINISHED
        for r, on_d in enumerate(s.decode.requests)
    )


@sometimes
def AbortInDecodeQueue(s: State) -> bool:
    return any(
        load.orders[-1].need_recv  # A step takes any other at once.
        or (load.do_remote_prefill and s.decode.aborts_queue[r])
        for r, load in enumerate(s.loads)
    )


sometimes(router.AnswerDropped)


@sometimes
def RejectionFollowsAnEnd(s: State) -> bool:
    return any(load.orders[-1].rejection for load in s.loads)


@sometimes
def WriteEnds(s: State) -> bool:
    return any(push.transfer is Transfer.DONE for push in s.pushes)


@sometimes
def WriteFails(s: State) -> bool:
    return any(push.transfer is Transfer.ERR for push in s.pushes)


@sometimes
def WriteIsNeverPosted(s: State) -> bool:
    """nixl has refused it, or the handshake that it waited for has failed."""
    return s.dropped_write


@sometimes
def RegistrationIsNeverSent(s: State) -> bool:
    return s.dropped_registration


def _ends_unwritten(s: State, r: int) -> bool:
    """Whether the lease has run out, and D is still to get a write that P has not posted."""
    is_awaited = (
        s.routes[r].stage is Stage.HAS_PARAMS
        or s.loads[r].do_remote_prefill
        or s.loads[r].registration is not None
        or is_registration_sent(s, r)
        or s.pushes[r].queued is Queued.BEHIND_HANDSHAKE
    )
    return s.holds[r].lease == 0 and is_awaited


def _ends_under_a_write(s: State, r: int) -> bool:
    return s.holds[r].lease == 0 and s.pushes[r].transfer is Transfer.PROC


@sometimes
def LeaseEndsUnwritten(s: State) -> bool:
    """It takes a fault or a stall: heartbeats must outlast any other wait."""
    return any(_ends_unwritten(s, r) and s.history.excused[r] for r in REQUESTS)


@sometimes
def LeaseEndsInDecodeQueue(s: State) -> bool:
    """With no fault, it has waited there while P ignored heartbeats that would have renewed it."""
    return any(
        _ends_unwritten(s, r) and s.ignored_heartbeat[r] and not s.history.excused[r]
        for r in REQUESTS
    )


@sometimes
def LeaseEndsUnderAWrite(s: State) -> bool:
    """Heartbeats have not renewed it: they were late or ignored, or the client has left."""
    return any(
        _ends_under_a_write(s, r)
        and (s.history.excused[r] or s.ignored_heartbeat[r] or not s.decode.requests[r].is_live)
        for r in REQUESTS
    )


@sometimes
def ChildOutlastsItsLease(s: State) -> bool:
    """No heartbeat names it: D has its sibling's id, or has stopped them for its sibling."""
    return (
        SHARE_PARAMS
        and not IS_CONCURRENT
        and any(
            (_ends_unwritten(s, r) or _ends_under_a_write(s, r))
            and s.routes[r].stage is Stage.AT_DECODE
            and (source_of(r) != r or not s.loads[r].heartbeats)
            for r in (0, 1)
        )
    )


@sometimes
def OrdersCross(s: State) -> bool:
    """D's blocks all go to requests that wait on P for the blocks of those that they overtook."""
    is_behind = [s.routes[r].stage is Stage.HAS_PARAMS and s.prefill.knows(r) for r in REQUESTS]
    stuck = sum(
        s.decode.knows(r)
        and s.prefill.requests[r].status is Status.WAITING
        and sum(is_behind[:r]) >= BLOCKS
        for r in REQUESTS
    )
    return IS_CONCURRENT and stuck >= D_BLOCKS


@sometimes
def ChildrenReachDecodeFirst(s: State) -> bool:
    """Both samples' registrations are at P, whose writer has been given neither's blocks."""
    if CHILDREN != "samples":
        return False
    is_early = s.prefill.requests[0].is_live or any(each.need_send for each in s.holds[0].changes)
    return is_early and all(
        s.unread[r].registration is not None or s.holds[r].registration is not None for r in (0, 1)
    )


@sometimes
def IdReusedWhileHeld(s: State) -> bool:
    is_held = s.prefill.knows(0) or s.decode.knows(0)
    return REUSES_ID and s.routes[1].stage is not Stage.UNSENT and is_held


@sometimes
def NoTransferId(s: State) -> bool:
    return LACKS_TRANSFER_ID and any(route.stage is not Stage.UNSENT for route in s.routes)
