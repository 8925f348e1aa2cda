"""Windows that any P and D have, told from outside events, and named as the specs' witnesses."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gen.rig.prefill_decode import PrefillDecode


def _dropped(cluster: PrefillDecode) -> set[str]:
    routes = cluster.router.routes
    return {cluster.prefill.request_id(name) for name in routes if routes[name].is_dropped}


def AbortWhilePrefilling(cluster: PrefillDecode) -> bool:
    return bool(_dropped(cluster) & cluster.prefill.computed - cluster.prefill.answers.keys())


def AbortInLastForwardPass(cluster: PrefillDecode) -> bool:
    return any(w.samples and w.request_id in _dropped(cluster) for w in cluster.prefill.batch)


def AbortCrossesAnswer(cluster: PrefillDecode) -> bool:
    return bool(cluster.prefill.aborted & cluster.prefill.answers.keys() - _dropped(cluster))


def AnswerDropped(cluster: PrefillDecode) -> bool:
    return bool(_dropped(cluster) & cluster.prefill.answers.keys())


def AbortBeforeAllocation(cluster: PrefillDecode) -> bool:
    return bool(_dropped(cluster) - cluster.prefill.computed)


def AbortInDecodeQueue(cluster: PrefillDecode) -> bool:
    decode = cluster.decode
    return any(decode.params[each] for each in decode.aborted - decode.allocated)


def AbortAfterLoad(cluster: PrefillDecode) -> bool:
    return bool(cluster.decode.aborted & cluster.decode.received - cluster.decode.computed)


def IdRejectedTwice(cluster: PrefillDecode) -> bool:
    routes = cluster.router.routes
    ids = [route.client_id or name for name, route in routes.items() if route.is_rejected]
    return len(set(ids)) < len(ids)


def SecondReader(cluster: PrefillDecode) -> bool:
    sources = [route.source for route in cluster.router.routes.values() if route.is_at_decode]
    return len(set(sources)) < len(sources)


def IdReusedWhilePinned(cluster: PrefillDecode) -> bool:
    routes = cluster.router.routes
    return any(
        route.client_id == (routes[held].client_id or held)
        for held in cluster.router.in_hand
        for name, route in routes.items()
        if name != held
    )


WINDOWS: dict[str, Callable[[PrefillDecode], bool]] = {
    window.__name__: window
    for window in (
        AbortAfterLoad,
        AbortBeforeAllocation,
        AbortCrossesAnswer,
        AbortInDecodeQueue,
        AbortInLastForwardPass,
        AbortWhilePrefilling,
        AnswerDropped,
        IdRejectedTwice,
        IdReusedWhilePinned,
        SecondReader,
    )
}
