"""The windows of this connector's findings, seen from outside events alone."""

from gen.rig import windows
from gen.rig.adapters.nixl_push.network import REGISTERS, decode_notification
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


def ChildOutlastsItsLease(cluster: Cluster) -> bool:
    routes = cluster.router.routes
    return any(routes[name].children and routes[name].is_at_decode for name in _overdue(cluster))


def ChildrenReachDecodeFirst(cluster: Cluster) -> bool:
    """Every child has registered, and P has yet to write for any."""
    network = cluster.network
    written = network.moved | {write.request for write in network.under_way()}
    return any(
        route.children
        and network.registered.issuperset(route.children)
        and written.isdisjoint(route.children)
        for route in cluster.router.routes.values()
    )


def IdReusedWhileHeld(cluster: Cluster) -> bool:
    return any(route.client_id in cluster.under_way for route in cluster.router.routes.values())


def LeaseEndsInDecodeQueue(cluster: Cluster) -> bool:
    """With no stall, only D's queue can have taken that long."""
    on_decode = {cluster.decode.names[each] for each in cluster.decode.live}
    late = on_decode & _overdue(cluster) - cluster.journal.excused
    return any(not cluster.network.under_way(name) for name in late)


def LeaseEndsUnderAWrite(cluster: Cluster) -> bool:
    return any(write.request in _overdue(cluster) for write in cluster.network.under_way())


def LeaseEndsUnwritten(cluster: Cluster) -> bool:
    return any(not cluster.network.under_way(name) for name in _overdue(cluster))


def NoTransferId(cluster: Cluster) -> bool:
    prefill = cluster.prefill
    routed = [each for each, name in prefill.names.items() if name in cluster.router.routes]
    return any("transfer_id" not in (prefill.params[each] or {}) for each in routed)


def OrdersCross(cluster: Cluster) -> bool:
    """The routes are in the order in which P got them."""
    is_at_decode = [route.is_at_decode for route in cluster.router.routes.values()]
    return is_at_decode != sorted(is_at_decode, reverse=True)


def RegistrationIsNeverSent(cluster: Cluster) -> bool:
    return any(decode_notification(each)[0] == REGISTERS for each in cluster.network.refused)


def RejectionFollowsAnEnd(cluster: Cluster) -> bool:
    return any(each.is_rejected and each.is_at_decode for each in cluster.router.routes.values())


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
