"""The windows of this connector's findings, seen from outside events alone."""

from gen.rig import windows
from gen.rig.cluster import Cluster


def _overdue(cluster: Cluster) -> set[str]:
    """The requests that P answered a whole lease ago, and of which no byte has moved."""
    return {
        name
        for name, answered_at in cluster.prefill.answered_at.items()
        if cluster.clock.now - answered_at >= cluster.lease_seconds
        and name in cluster.router.routes.keys() - cluster.network.moved
    }


def AbortOnBothEngines(cluster: Cluster) -> bool:
    prefill, decode = cluster.prefill, cluster.decode
    unanswered = {prefill.names[each] for each in prefill.aborted - prefill.answers.keys()}
    return any(decode.names[each] in unanswered for each in decode.aborted & decode.allocated)


def ChildrenReachDecodeFirst(cluster: Cluster) -> bool:
    return any(
        route.children and route.is_at_decode and name not in cluster.prefill.answers_by_name
        for name, route in cluster.router.routes.items()
    )


def LeaseEndsInDecodeQueue(cluster: Cluster) -> bool:
    queued = cluster.decode.live - cluster.decode.allocated
    return any(cluster.decode.names[each] in _overdue(cluster) for each in queued)


def LeaseEndsUnderAWrite(cluster: Cluster) -> bool:
    return any(write.request in _overdue(cluster) for write in cluster.network.under_way())


def LeaseEndsUnwritten(cluster: Cluster) -> bool:
    return any(not cluster.network.under_way(name) for name in _overdue(cluster))


def NoTransferId(cluster: Cluster) -> bool:
    decode = cluster.decode
    routed = [each for each, name in decode.names.items() if name in cluster.router.routes]
    return any("transfer_id" not in (decode.params[each] or {}) for each in routed)


def OrdersCross(cluster: Cluster) -> bool:
    """The routes are in the order in which P got them."""
    is_at_decode = [route.is_at_decode for route in cluster.router.routes.values()]
    return is_at_decode != sorted(is_at_decode, reverse=True)


def WriteEnds(cluster: Cluster) -> bool:
    return any(write.request in cluster.network.moved for write in cluster.network.unreleased)


def WriteFails(cluster: Cluster) -> bool:
    return any(write.request in cluster.network.failed for write in cluster.network.unreleased)


def WriteIsNeverPosted(cluster: Cluster) -> bool:
    """nixl has refused it, or P's handshake, which follows D's, has failed."""
    network = cluster.network
    has_failed = network.failed or network.handshakes_done == 1
    return bool(cluster.journal.has_fault and has_failed and not network.unreleased)


WINDOWS = windows.WINDOWS | windows.declared_in(globals())
