"""The metadata server, on a thread: a process of its own would have to import vLLM."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from typing import Any

import uvicorn
from vllm.distributed.kv_transfer.kv_connector.v1.hf3fs import hf3fs_metadata_server

from gen.rig.environment import LOOPBACK


@contextlib.contextmanager
def metadata_server() -> Iterator[tuple[str, Any]]:
    """Gives its URL and its state."""
    server = hf3fs_metadata_server.Hf3fsMetadataServer()
    # The rig moves the clock that asyncio reads, but not uvloop's.
    config = uvicorn.Config(server.app, loop="uvloop", log_config=None, access_log=False)
    with socket.create_server((LOOPBACK, 0)) as listener:
        run = uvicorn.Server(config).run
        threading.Thread(target=run, args=([listener.dup()],), daemon=True).start()
        yield f"http://{LOOPBACK}:{listener.getsockname()[1]}", server.state
