"""Windows that any P and D have, seen from outside events, and named as the specs' witnesses."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster

Windows = Mapping[str, Callable[["Cluster"], bool]]  # by name


def declared_in(namespace: dict[str, Any]) -> dict[str, Callable[[Cluster], bool]]:
    """A module's windows: its functions whose names begin with a capital."""
    return {name: f for name, f in namespace.items() if name[0].isupper() and inspect.isfunction(f)}


def AbortWhilePrefilling(cluster: Cluster) -> bool:
    return bool(cluster.router.dropped & cluster.prefill.computed - cluster.prefill.answers.keys())


def AbortInLastForwardPass(cluster: Cluster) -> bool:
    return any(w.samples and w.request_id in cluster.router.dropped for w in cluster.prefill.batch)


def AbortCrossesAnswer(cluster: Cluster) -> bool:
    return bool(cluster.prefill.aborted & cluster.prefill.answers.keys() - cluster.router.dropped)


def AnswerDropped(cluster: Cluster) -> bool:
    return bool(cluster.router.dropped & cluster.prefill.answers.keys())


def AbortBeforeAllocation(cluster: Cluster) -> bool:
    return bool(cluster.router.dropped - cluster.prefill.computed)


def AbortInDecodeQueue(cluster: Cluster) -> bool:
    decode = cluster.decode
    return any(decode.params[each] for each in decode.aborted - decode.allocated)


def AbortAfterLoad(cluster: Cluster) -> bool:
    return bool(cluster.decode.aborted & cluster.decode.received - cluster.decode.computed)


def IdRejectedTwice(cluster: Cluster) -> bool:
    routes = cluster.router.routes
    ids = [route.client_id or name for name, route in routes.items() if route.is_rejected]
    return len(set(ids)) < len(ids)


def SecondReader(cluster: Cluster) -> bool:
    sources = [route.source for route in cluster.router.routes.values() if route.is_at_decode]
    return len(set(sources)) < len(sources)


def IdReusedWhilePinned(cluster: Cluster) -> bool:
    routes = cluster.router.routes
    return any(
        route.client_id == (routes[held].client_id or held)
        for held in cluster.router.in_hand
        for name, route in routes.items()
        if name != held
    )


WINDOWS = declared_in(globals())
