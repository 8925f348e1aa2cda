"""The windows of this connector's findings, told from outside events alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gen.rig import windows

if TYPE_CHECKING:
    from gen.rig.adapters.nixl_pull import NixlPull


def AbortBeforeHandshake(cluster: NixlPull) -> bool:
    return windows.AbortInDecodeQueue(cluster) and not cluster.network.handshakes_done


def AbortWhileLoading(cluster: NixlPull) -> bool:
    aborted = {cluster.decode.names[each] for each in cluster.decode.aborted}
    return any(read.request in aborted for read in cluster.network.under_way())


def HandleFailsBesideAnother(cluster: NixlPull) -> bool:
    return any(read.request in cluster.network.failed for read in cluster.network.under_way())


def HeartbeatWaitsOnLongStep(cluster: NixlPull) -> bool:
    is_long = bool(cluster.prefill.batch) and cluster.prefill.pass_began_at < cluster.clock.now
    return is_long and bool(cluster.network.unread)


def HeartbeatIsLate(cluster: NixlPull) -> bool:
    return any(each.sent_at < cluster.clock.now for each in cluster.network.in_flight)


def LeaseEndsUnread(cluster: NixlPull) -> bool:
    routes, answered_at = cluster.router.routes, cluster.prefill.answered_at
    read = {route.source for name, route in routes.items() if name in cluster.network.moved}
    unread = (routes.keys() & answered_at.keys()) - read
    return any(cluster.clock.now - answered_at[name] >= cluster.lease_seconds for name in unread)


WINDOWS: dict[str, Callable[[Any], bool]] = windows.WINDOWS | {
    window.__name__: window
    for window in (
        AbortBeforeHandshake,
        AbortWhileLoading,
        HandleFailsBesideAnother,
        HeartbeatIsLate,
        HeartbeatWaitsOnLongStep,
        LeaseEndsUnread,
    )
}
