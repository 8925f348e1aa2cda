"""The windows of this connector's findings, seen from outside events alone."""

from gen.rig import windows
from gen.rig.cluster import Cluster


def PullRefused(cluster: Cluster) -> bool:
    return bool(cluster.network.refused)


def PullAfterExpiry(cluster: Cluster) -> bool:
    network = cluster.network
    return any(
        network.delivered_at.get(name, held_at) - held_at > network.timeout_seconds
        for name, held_at in cluster.prefill.answered_at.items()
    )


def WriteAfterGivingUp(cluster: Cluster) -> bool:
    return bool(cluster.network.has_unawaited_write)


def WriteFailed(cluster: Cluster) -> bool:
    return bool(cluster.network.has_failed_write)


def ReleaseBesidePull(cluster: Cluster) -> bool:
    return bool(cluster.network.is_layerwise and cluster.network.has_release_beside_pull)


def RejectionAfterTransfer(cluster: Cluster) -> bool:
    return bool(cluster.network.has_rejection_after_transfer)


def PullUnanswered(cluster: Cluster) -> bool:
    return bool(cluster.network.has_overtaken_pull)


def DuplicateBesideAnother(cluster: Cluster) -> bool:
    return bool(cluster.network.has_duplicate_beside_another)


def SendersWaitForQueue(cluster: Cluster) -> bool:
    """P has no room for some requests that D asks for, and does not write one that it holds."""
    prefill, network = cluster.prefill, cluster.network
    queued = {prefill.names[each] for each in prefill.live - prefill.allocated}
    held = {prefill.names[each] for each in prefill.held}.difference(network.writes)
    return bool(
        queued & network.unanswered and held & network.unanswered and not prefill.free_blocks
    )


def PrefillPreempted(cluster: Cluster) -> bool:
    prefill = cluster.prefill
    return bool(prefill.live & prefill.computed - set(prefill.block_owners.values()))


def PrefillLost(cluster: Cluster) -> bool:
    return any(route.is_lost for route in cluster.router.routes.values())


def PrefillCancelled(cluster: Cluster) -> bool:
    prefill, routes = cluster.prefill, cluster.router.routes
    is_cancelled = any(routes[prefill.names[each]].is_at_decode for each in prefill.aborted)
    return is_cancelled and not cluster.network.is_layerwise


def PrefillStopped(cluster: Cluster) -> bool:
    return bool(cluster.router.stopping & cluster.prefill.answers_by_name.keys())


def MaxModelLensDiffer(cluster: Cluster) -> bool:
    return cluster.prefill.longest_request != cluster.decode.longest_request


def TransferIdReused(cluster: Cluster) -> bool:
    sources = [route.source for route in cluster.router.routes.values()]
    return len(set(sources)) < len(sources)


def EachWaitsForTheOther(cluster: Cluster) -> bool:
    prefill, decode = cluster.prefill, cluster.decode
    on_p, on_d = ({engine.names[each] for each in engine.allocated} for engine in (prefill, decode))
    return bool(on_p - on_d and on_d - on_p) and prefill.free_blocks == decode.free_blocks == 0


WINDOWS = windows.WINDOWS | windows.declared_in(globals())
