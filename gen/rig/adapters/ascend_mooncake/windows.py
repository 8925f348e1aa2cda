"""The windows of this connector's findings, seen from outside events alone."""

from collections.abc import Iterable

from gen.rig import windows
from gen.rig.cluster import Cluster


def _held_since(cluster: Cluster) -> dict[str, float]:
    """When P's worker heard that each request had finished, by the request's id on D."""
    names, times = cluster.prefill.names, cluster.prefill.worker.finished_at
    return {cluster.decode.request_id(names[each]): time for each, time in times.items()}


def _has_timed_out(cluster: Cluster, request_ids: Iterable[str | None]) -> bool:
    """Whether P has taken a step since one of these holds ran out."""
    worker, timeout = cluster.prefill.worker, cluster.network.timeout_seconds
    held_since = _held_since(cluster)
    return any(
        worker.stepped_at - held_since[each] > timeout for each in request_ids if each in held_since
    )


def DoneAfterForceFree(cluster: Cluster) -> bool:
    return _has_timed_out(cluster, [cluster.network.done_in_flight])


def ReadAfterForceFree(cluster: Cluster) -> bool:
    return _has_timed_out(cluster, cluster.network.reads[-1:])


def DoneBeforeHold(cluster: Cluster) -> bool:
    return bool(cluster.network.delivered - _held_since(cluster).keys())


def ReadEnds(cluster: Cluster) -> bool:
    return cluster.network.done_in_flight is not None


def ReadFails(cluster: Cluster) -> bool:
    return bool(cluster.network.failed)


def ReadOutrunsStep(cluster: Cluster) -> bool:
    return bool(cluster.network.rushed)


def AbortWhileLoading(cluster: Cluster) -> bool:
    return bool(cluster.decode.aborted & cluster.network.queued - set(cluster.network.reads))


WINDOWS = windows.WINDOWS | windows.declared_in(globals())
