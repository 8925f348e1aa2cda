"""Stands in for LMCache's copy kernel, and gives each worker the LMCache that its process would."""

import contextlib
import functools
from typing import Any
from unittest import mock

import torch
from lmcache.integration.vllm import utils
from lmcache.integration.vllm.vllm_service_factory import VllmServiceFactory
from lmcache.v1 import gpu_connector
from lmcache.v1.cache_engine import LMCacheEngineBuilder
from lmcache.v1.manager import LMCacheManager
from lmcache.v1.rpc.zmq_transport import ZmqRouterServerTransport

from gen.rig import environment
from gen.rig.vllm.process_groups import Group

_POLL_MILLISECONDS = 20  # after which its lookup server sees that it is to stop


def install(stack: contextlib.ExitStack, config: dict[str, Any]) -> dict[str, Any]:
    def start_services(manager: Any) -> None:
        """The builder keeps one engine for each process, and vLLM never shuts it down."""
        if manager.lmcache_engine:
            del LMCacheEngineBuilder._instances[utils.ENGINE_NAME]
            stack.callback(LMCacheEngineBuilder._stat_loggers[utils.ENGINE_NAME].shutdown)
            stack.callback(manager.lmcache_engine.close)
        if manager.lookup_server:
            stack.callback(manager.lookup_server.close)
        for socket in manager.lookup_client.transport.sockets if manager.lookup_client else ():
            stack.callback(socket.close, linger=0)

    listen = functools.partialmethod(
        ZmqRouterServerTransport.__init__, recv_timeout_ms=_POLL_MILLISECONDS
    )
    # vLLM calls neither, and closing the offload server's socket can abort the process.
    unused = ("maybe_create_offload_server", "maybe_create_health_monitor")
    patches: list[Any] = [
        mock.patch.object(Group, "broadcast", lambda _, tensor, src: tensor, create=True),
        mock.patch.object(utils, "_config_instance", None),
        mock.patch.object(LMCacheManager, "start_services", start_services),
        mock.patch.object(ZmqRouterServerTransport, "__init__", listen),
        *(mock.patch.object(VllmServiceFactory, each, return_value=None) for each in unused),
    ]
    for patch in patches:
        stack.enter_context(patch)
    if environment.device() == "cpu":
        stack.enter_context(mock.patch.object(gpu_connector, "CreateGPUConnector", _Copier))
    return config


class _Copier:
    """Copies a chunk's slots between vLLM's layers and one of LMCache's memory objects."""

    load_stream = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def batched_from_gpu(self, objects: Any, starts: Any, ends: Any, **keywords: Any) -> None:
        for each, start, end in zip(objects, starts, ends, strict=True):
            for layer, index, values in _parts(each, start, end, keywords):
                values[:] = layer[index].flatten(1)

    def batched_to_gpu(self, objects: Any, starts: Any, ends: Any, **keywords: Any) -> None:
        for each, start, end in zip(objects, starts, ends, strict=True):
            cached = max(0, keywords.get("vllm_cached_tokens", 0) - start)
            for layer, (blocks, heads, slots), values in _parts(each, start, end, keywords):
                shaped = values.unflatten(1, (layer.shape[1], -1))
                layer[blocks[cached:], heads, slots[cached:]] = shaped[cached:]


def _parts(chunk: Any, start: int, end: int, keywords: dict[str, Any]) -> list[Any]:
    """For each layer: its tensor, the chunk's slots in it, and the chunk's memory for those."""
    layers, slots = keywords["kvcaches"], keywords["slot_mapping"][start:end]
    size = layers[0].shape[2]
    index = (torch.div(slots, size, rounding_mode="floor"), slice(None), slots % size)
    memory = chunk.tensor.view(len(layers), end - start, -1)
    return [(layer, index, values) for layer, values in zip(layers, memory, strict=True)]
