"""Lets NIXL stage KV in host buffers on a CPU, as it does on a GPU with kv_buffer_device="cpu"."""

import ctypes
import functools
from typing import Any
from unittest import mock

from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.platforms import current_platform

from gen.rig import environment
from gen.rig.cluster import Cluster
from gen.rig.monitors.crashes import injected
from gen.rig.vllm.internals import rebind

_COPIES = ("insert_blocks_to_device", "swap_out_blocks_to_host")


class _Accelerator:
    """The connector turns its host buffers off if the device's type is "cpu"."""

    device_type = "cuda"

    def __getattr__(self, name: str) -> Any:
        return getattr(current_platform, name)


def stand_in(cluster: Cluster, package: str) -> None:
    def copy(source: Any, target: Any, sources: Any, targets: Any, *, by: Any = _on_cpu) -> None:
        """On a GPU it blocks, behind what is on the worker's stream."""
        for engine in cluster.engines:
            for worker in engine.workers:
                if worker.connector is get_kv_transfer_group():
                    worker.wait_for_device()
        by(source, target, sources, targets)

    copies: dict[str, Any] = dict.fromkeys(_COPIES, copy)
    if environment.device() == "cpu":
        rebind(cluster, package, "current_platform", _Accelerator())
    else:
        copies = {e: functools.partial(copy, by=getattr(current_platform, e)) for e in _COPIES}
    cluster.enter_context(mock.patch.multiple(current_platform, create=True, **copies))


def _on_cpu(source: Any, target: Any, sources: Any, targets: Any) -> None:
    try:
        target[targets] = source[sources]
    except IndexError as error:  # The caller's mistake, which a GPU's kernel asserts on.
        raise injected(error) from None


def clear(buffers: list[tuple[int, int]]) -> None:
    """They are not initialised, and could hold the right KV from an earlier test."""
    for address, length in buffers:
        ctypes.memset(address, 0, length)
