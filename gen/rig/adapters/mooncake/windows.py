"""The windows of this connector's findings, told from outside events alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gen.rig import windows

if TYPE_CHECKING:
    from gen.rig.adapters.mooncake.cluster import Mooncake


def PullRefused(cluster: Mooncake) -> bool:
    return bool(cluster.network.refused)


def PullAfterExpiry(cluster: Mooncake) -> bool:
    network = cluster.network
    return any(
        network.delivered_at.get(name, held_at) - held_at > network.timeout_seconds
        for name, held_at in cluster.prefill.answered_at.items()
    )


def WriteAfterGivingUp(cluster: Mooncake) -> bool:
    network = cluster.network
    return any(
        network.written_at.get(name, pulled_at) - pulled_at > network.receive_timeout_seconds
        for name, pulled_at in network.pulled_at.items()
    )


def PrefillLost(cluster: Mooncake) -> bool:
    return bool(cluster.router.lost)


def PrefillCancelled(cluster: Mooncake) -> bool:
    prefill = cluster.prefill
    return any(cluster.router.routes[prefill.names[each]].is_at_decode for each in prefill.aborted)


def PrefillStopped(cluster: Mooncake) -> bool:
    return bool(cluster.router.stopping & cluster.prefill.answers_by_name.keys())


def TransferIdReused(cluster: Mooncake) -> bool:
    sources = [cluster.router.routes[name].source for name in cluster.router.submitted]
    return len(set(sources)) < len(sources)


def EachWaitsForTheOther(cluster: Mooncake) -> bool:
    prefill, decode = cluster.prefill, cluster.decode
    on_p, on_d = ({engine.names[each] for each in engine.allocated} for engine in (prefill, decode))
    return bool(on_p - on_d and on_d - on_p) and prefill.free_blocks == decode.free_blocks == 0


WINDOWS: dict[str, Callable[[Any], bool]] = windows.WINDOWS | {
    window.__name__: window
    for window in (
        EachWaitsForTheOther,
        PrefillCancelled,
        PrefillLost,
        PrefillStopped,
        PullAfterExpiry,
        PullRefused,
        TransferIdReused,
        WriteAfterGivingUp,
    )
}
