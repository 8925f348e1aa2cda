"""The windows of this connector's findings, told from outside events alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from gen.rig import windows

if TYPE_CHECKING:
    from gen.rig.adapters.ascend_mooncake.cluster import AscendMooncake


def _has_timed_out(cluster: AscendMooncake, request_ids: Iterable[str | None]) -> bool:
    """Whether P has taken a step since one of these holds ran out."""
    worker, timeout = cluster.prefill.worker, cluster.network.timeout_seconds
    return any(
        worker.stepped_at - worker.told_at[each] > timeout
        for each in request_ids
        if each in worker.told_at
    )


def DoneAfterForceFree(cluster: AscendMooncake) -> bool:
    return _has_timed_out(cluster, [cluster.network.done_in_flight])


def ReadAfterForceFree(cluster: AscendMooncake) -> bool:
    return _has_timed_out(cluster, cluster.network.reads[-1:])


def DoneBeforeHold(cluster: AscendMooncake) -> bool:
    return bool(cluster.network.delivered - cluster.prefill.worker.told_at.keys())


def ReadEnds(cluster: AscendMooncake) -> bool:
    return cluster.network.done_in_flight is not None


def ReadFails(cluster: AscendMooncake) -> bool:
    return bool(cluster.network.failed)


def ReadOutrunsStep(cluster: AscendMooncake) -> bool:
    return bool(cluster.network.rushed)


def AbortWhileLoading(cluster: AscendMooncake) -> bool:
    return bool(cluster.decode.aborted & cluster.network.queued - set(cluster.network.reads))


WINDOWS: dict[str, Callable[[Any], bool]] = windows.WINDOWS | {
    window.__name__: window
    for window in (
        AbortWhileLoading,
        DoneAfterForceFree,
        DoneBeforeHold,
        ReadAfterForceFree,
        ReadEnds,
        ReadFails,
        ReadOutrunsStep,
    )
}
