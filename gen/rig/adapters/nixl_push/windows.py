"""The windows of this connector's findings, told from outside events alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gen.rig import windows

if TYPE_CHECKING:
    from gen.rig.adapters.nixl_push import NixlPush


def _overdue(cluster: NixlPush) -> set[str]:
    """The requests that P answered a whole lease ago, and of which no byte has moved."""
    return {
        name
        for name, answered_at in cluster.prefill.answered_at.items()
        if cluster.clock.now - answered_at >= cluster.lease_seconds
        and name in cluster.router.routes.keys() - cluster.network.moved
    }


def AbortOnBothEngines(cluster: NixlPush) -> bool:
    prefill, decode = cluster.prefill, cluster.decode
    unanswered = {prefill.names[each] for each in prefill.aborted - prefill.answers.keys()}
    return any(decode.names[each] in unanswered for each in decode.aborted & decode.allocated)


def LeaseEndsInDecodeQueue(cluster: NixlPush) -> bool:
    queued = cluster.decode.live - cluster.decode.allocated
    return any(cluster.decode.names[each] in _overdue(cluster) for each in queued)


def LeaseEndsUnderAWrite(cluster: NixlPush) -> bool:
    return any(write.request in _overdue(cluster) for write in cluster.network.under_way())


def LeaseEndsUnwritten(cluster: NixlPush) -> bool:
    return any(not cluster.network.under_way(name) for name in _overdue(cluster))


def OrdersCross(cluster: NixlPush) -> bool:
    """The routes are in the order in which P got them."""
    is_at_decode = [route.is_at_decode for route in cluster.router.routes.values()]
    return is_at_decode != sorted(is_at_decode, reverse=True)


def WriteEnds(cluster: NixlPush) -> bool:
    return any(write.request in cluster.network.moved for write in cluster.network.unreleased)


def WriteFails(cluster: NixlPush) -> bool:
    return any(write.request in cluster.network.failed for write in cluster.network.unreleased)


def WriteIsNeverPosted(cluster: NixlPush) -> bool:
    """nixl has refused it, or P's handshake, which follows D's, has failed."""
    network = cluster.network
    has_failed = network.failed or network.handshakes_done == 1
    return bool(cluster.journal.has_fault and has_failed and not network.unreleased)


WINDOWS: dict[str, Callable[[Any], bool]] = {
    window.__name__: window
    for window in (
        AbortOnBothEngines,
        LeaseEndsInDecodeQueue,
        LeaseEndsUnderAWrite,
        LeaseEndsUnwritten,
        OrdersCross,
        WriteEnds,
        WriteFails,
        WriteIsNeverPosted,
        windows.AbortInDecodeQueue,
        windows.AnswerDropped,
    )
}
