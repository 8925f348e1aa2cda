"""The windows of findings, told from outside events alone, and named as the specs' witnesses."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster


def _dropped(cluster: Cluster) -> set[str]:
    routes = cluster.router.routes
    return {cluster.prefill.request_id(name) for name in routes if routes[name].is_dropped}


def AbortWhilePrefilling(cluster: Cluster) -> bool:
    return bool(_dropped(cluster) & cluster.prefill.computed - cluster.prefill.answers.keys())


def AbortInLastForwardPass(cluster: Cluster) -> bool:
    return any(w.samples and w.request_id in _dropped(cluster) for w in cluster.prefill.batch)


def AbortCrossesAnswer(cluster: Cluster) -> bool:
    return bool(cluster.prefill.aborted & cluster.prefill.answers.keys() - _dropped(cluster))


def AnswerDropped(cluster: Cluster) -> bool:
    return bool(_dropped(cluster) & cluster.prefill.answers.keys())


def AbortBeforeHandshake(cluster: Cluster) -> bool:
    return bool(cluster.decode.aborted) and not cluster.network.handshakes_done


def SecondReader(cluster: Cluster) -> bool:
    sources = [route.source for route in cluster.router.routes.values() if route.is_at_decode]
    return len(set(sources)) < len(sources)


def HeartbeatWaitsOnLongStep(cluster: Cluster) -> bool:
    is_long = bool(cluster.prefill.batch) and cluster.prefill.pass_began_at < cluster.clock.now
    return is_long and bool(cluster.network.unread)


def HeartbeatIsLate(cluster: Cluster) -> bool:
    return any(each.sent_at < cluster.clock.now for each in cluster.network.in_flight)


WINDOWS: dict[str, Callable[[Cluster], bool]] = {
    window.__name__: window
    for window in (
        AbortBeforeHandshake,
        AbortCrossesAnswer,
        AbortInLastForwardPass,
        AbortWhilePrefilling,
        AnswerDropped,
        HeartbeatIsLate,
        HeartbeatWaitsOnLongStep,
        SecondReader,
    )
}
