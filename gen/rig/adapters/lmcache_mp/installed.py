"""What differs between LMCache's releases, chosen by the API that the installed one has."""

import contextlib
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from gen.rig import environment
from gen.rig.monitors.calls import watch

BUILT_IN = "vllm.distributed.kv_transfer.kv_connector.v1.lmcache_mp_connector"
_ADAPTERS = "lmcache.integration.vllm.vllm_multi_process_adapter"


def drives_cpu_transfers() -> bool:
    """Whether the server can copy to and from a CPU engine's blocks, as it does on a GPU."""
    return importlib.util.find_spec("lmcache.v1.multiprocess.transfer_mode") is not None


def client_class() -> Any:
    has_transports = importlib.util.find_spec("lmcache.v1.multiprocess.transport")
    module = "transport.zmq_impl.mq" if has_transports else "mq"
    return importlib.import_module(f"lmcache.v1.multiprocess.{module}").MessageQueueClient


def connector_class() -> Any:
    """With an old lmcache vLLM's built-in class, unless that needs a newer one. Else LMCache's."""
    if not drives_cpu_transfers():
        try:
            return importlib.import_module(BUILT_IN).LMCacheMPConnectorUpstream
        except ModuleNotFoundError as error:
            if not str(error.name).startswith("lmcache."):
                raise
    own = importlib.import_module("lmcache.integration.vllm.lmcache_mp_connector")
    return own.LMCacheMPConnector


def server_options() -> list[str]:
    is_direct = drives_cpu_transfers() or environment.device() == "cuda"
    return [] if is_direct else ["--transfer-mode=non_gpu"]


def connector_options() -> dict[str, str]:
    return {"lmcache.mp.mp_transfer_mode": "lmcache_driven"} if drives_cpu_transfers() else {}


def patch(stack: contextlib.ExitStack) -> None:
    if drives_cpu_transfers():
        return
    adapter = importlib.import_module(_ADAPTERS).LMCacheMPWorkerAdapter
    register = adapter.register_kv_caches

    def register_flat(self: Any, tensors: dict[str, Any]) -> None:
        """It does not know vLLM's layout. It copies whole blocks, so any view of them will do."""
        register(self, {name: _flat(tensor) for name, tensor in tensors.items()})

    stack.enter_context(mock.patch.object(adapter, "register_kv_caches", register_flat))


def copy_after_earlier_passes(worker: Any) -> None:
    """Where the worker itself copies, it does so on the stream that its forward passes are on."""
    if not drives_cpu_transfers() and environment.device() == "cpu":
        for copy in ("submit_store", "submit_retrieve"):
            context = worker.connector.worker_adapter.transfer_ctx
            watch(context, copy, before=lambda *_: worker.wait_for_device())


def unlink_shared_memory() -> None:
    """Remove the KV cache's file. Once both processes have mapped it, neither needs it."""
    if drives_cpu_transfers():
        posix_shm = importlib.import_module("lmcache.v1.multiprocess.posix_shm")
        for path in Path("/dev/shm").glob(f"lmcache_kv_{os.getpid()}_*"):
            posix_shm.shm_unlink(path.name)


def wait_for_copy(reply: Any) -> Any:
    """Wait for the copy's event: on a GPU the server replies once it has queued the copy."""
    if environment.device() == "cuda" and (handle := reply[0]):
        torch.cuda.Event.from_ipc_handle(torch.cuda.current_device(), handle).synchronize()
    return reply


def hit_tokens(connector: Any, tracker: Any) -> int:
    if hasattr(tracker, "num_lmcache_hit_tokens"):
        return int(tracker.num_lmcache_hit_tokens)
    return int(tracker.num_lmcache_hit_blocks * connector.vllm_block_size)


def free_lookup_locks(connector: Any, tracker: Any, tokens: int) -> None:
    is_packed = hasattr(tracker, "packed_token_ids")
    prompt = tracker.packed_token_ids() if is_packed else list(tracker.all_token_ids)
    connector.scheduler_adapter.free_lookup_locks(
        prompt, 0, tokens, tracker.request_id, tracker.cache_salt
    )


def disconnect(scheduler_half: Any) -> None:
    """lmcache 0.4.6 never closes this connection, which would outlive its server."""
    adapter = scheduler_half.scheduler_adapter
    if not hasattr(adapter, "shutdown"):
        if adapter._heartbeat:
            adapter._heartbeat.stop()
        adapter.mq_client.close()


def _flat(tensor: Any) -> Any:
    """A view with K and V together, or LMCache would take a pool of two blocks for those."""
    blocks, _, slots, _ = tensor.shape
    return tensor.view(blocks, slots, -1)
