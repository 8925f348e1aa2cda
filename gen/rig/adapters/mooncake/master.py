"""The real mooncake_master, and the one real client through which every rank reaches it."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gen.rig import servers
from gen.rig.environment import LOOPBACK, free_port
from gen.rig.errors import RigError
from gen.rig.isolation import require_only_loopback

_SEGMENT_BYTES, _BUFFER_BYTES = 2**28, 2**20


@contextlib.contextmanager
def _running() -> Iterator[tuple[Any, dict[str, Any]]]:
    require_only_loopback()
    library, port = importlib.import_module("mooncake.store"), free_port()
    command = [
        str(Path(str(library.__file__)).with_name("mooncake_master")),
        *(f"--rpc_address={LOOPBACK}", f"--rpc_port={port}", f"--metrics_port={free_port()}"),
        *("--rpc_thread_num=1", "--enable_metric_reporting=false"),
        *("--default_kv_lease_ttl=1h", "--client_ttl=3600"),  # A busy machine must expire nothing.
    ]
    settings = {  # in the order of the arguments of `setup`
        "metadata_server": "P2PHANDSHAKE",
        "global_segment_size": _SEGMENT_BYTES,
        "local_buffer_size": _BUFFER_BYTES,
        "protocol": "tcp",
        "device_name": "",
        "master_server_address": f"{LOOPBACK}:{port}",
    }
    with servers.process(command, port):
        client = library.MooncakeDistributedStore()
        if status := client.setup(LOOPBACK, *settings.values()):
            raise RigError(f"Mooncake's store client cannot reach its master: status {status}")
        with contextlib.closing(client):
            yield client, settings


def connect() -> tuple[Any, dict[str, Any]]:
    """The client and its settings. Closing one takes a second, so all tests share it."""
    return servers.shared(_running)
