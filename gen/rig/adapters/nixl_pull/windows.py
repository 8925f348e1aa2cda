"""The windows of this connector's findings, seen from outside events alone."""

from gen.rig import windows
from gen.rig.cluster import Cluster


def AbortBeforeHandshake(cluster: Cluster) -> bool:
    return windows.AbortInDecodeQueue(cluster) and not cluster.network.handshakes_done


def AbortWhileLoading(cluster: Cluster) -> bool:
    decode = cluster.decode
    return any(decode.params[each] for each in decode.aborted & decode.allocated - decode.received)


def HandleFailsBesideAnother(cluster: Cluster) -> bool:
    return any(read.request in cluster.network.failed for read in cluster.network.under_way())


def HeartbeatWaitsOnLongStep(cluster: Cluster) -> bool:
    is_long = bool(cluster.prefill.batch) and cluster.prefill.pass_began_at < cluster.clock.now
    return is_long and bool(cluster.network.unread)


def HeartbeatIsLate(cluster: Cluster) -> bool:
    return any(each.sent_at < cluster.clock.now for each in cluster.network.in_flight)


def LeaseEndsUnread(cluster: Cluster) -> bool:
    routes, answered_at = cluster.router.routes, cluster.prefill.answered_at
    read = {route.source for name, route in routes.items() if name in cluster.network.moved}
    unread = (routes.keys() & answered_at.keys()) - read
    return any(cluster.clock.now - answered_at[name] >= cluster.lease_seconds for name in unread)


def PromptsShareAHandOff(cluster: Cluster) -> bool:
    return any(route.is_at_decode and route.is_a_list for route in cluster.router.routes.values())


def ReadFails(cluster: Cluster) -> bool:
    return any(read.request in cluster.network.failed for read in cluster.network.unreleased)


def SamplesShareAHandOff(cluster: Cluster) -> bool:
    return any(
        route.is_at_decode and route.children and not route.is_a_list
        for route in cluster.router.routes.values()
    )


WINDOWS = windows.WINDOWS | windows.declared_in(globals())
