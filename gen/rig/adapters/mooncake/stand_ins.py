"""What Mooncake's connectors need to share a process, with or without a built-in adapter."""

import contextlib
import importlib
import os
import queue
import sys
import uuid
from typing import Any
from unittest import mock

from zmq import constants

from gen.rig import environment, factory
from gen.rig.adapters.mooncake.loops import PATIENCE_SECONDS
from gen.rig.factory.entry import Config


def for_engine(stack: contextlib.ExitStack, config: Config) -> Config:
    environment.refuse_on_gpu("mooncake-transfer-engine-non-cuda")
    return config


def for_store(stack: contextlib.ExitStack, config: Config) -> Config:
    """vLLM leaves the threads and sockets to the process's end. Collected, the sockets hang."""
    # Each engine of a host needs its own socket for lookups. An abstract one needs no folder.
    stack.enter_context(mock.patch.dict(os.environ, VLLM_RPC_BASE_PATH=f"@{uuid.uuid4().hex}"))
    package = factory.registered()["MooncakeStoreConnector"].rpartition(".")[0]
    module = importlib.import_module(f"{package}.worker")
    if not hasattr(run := module.KVTransferThread.run, "__wrapped__"):
        quiet = contextlib.contextmanager(_until_exit)()(run)
        stack.enter_context(mock.patch.object(module.KVTransferThread, "run", quiet))
        _close_with(stack, module.MooncakeStoreWorker, _close_worker)
        _close_with(stack, module.LookupKeyClient, _close_socket)
    return for_engine(stack, config)


def threads_of(worker: Any) -> list[Any]:
    """Those that store and load."""
    return list(filter(None, [worker.kv_send_thread, *worker.kv_recv_threads]))


def _until_exit() -> Any:
    with contextlib.suppress(SystemExit):
        yield


def _close_with(stack: contextlib.ExitStack, kind: Any, close: Any) -> None:
    real = kind.__init__

    def build(made: Any, *args: Any, **keywords: Any) -> None:
        real(made, *args, **keywords)
        stack.callback(close, made)

    stack.enter_context(mock.patch.object(kind, "__init__", build))


def _close_worker(worker: Any) -> None:
    worker.close()
    for thread in threads_of(worker):
        thread._handle_request = lambda _: sys.exit()
    for thread in threads_of(worker):
        queue.Queue.put(thread.request_queue, "the end")
    if server := worker.lookup_server:
        server.running = False
        with server.ctx.socket(constants.REQ) as last:  # Its thread waits for one more lookup.
            last.linger = 0
            last.connect(f"ipc://{server._ipc_path}")
            last.send_multipart([sys.modules[type(server).__module__].LOOKUP_MSG, b"", b"", b""])
            server.thread.join(PATIENCE_SECONDS)
        _close_socket(server)


def _close_socket(owner: Any) -> None:
    if executor := getattr(owner, "executor", None):
        executor.shutdown(cancel_futures=True)
    owner.close()
    owner.ctx.term()
