"""A test's own server, and the held network to it. Both kinds of rig use this."""

from typing import Any

from gen.rig.adapters.lmcache_mp import installed
from gen.rig.adapters.lmcache_mp.network import Network
from gen.rig.adapters.lmcache_mp.server import Server
from gen.rig.cluster import Cluster
from gen.rig.environment import LOOPBACK
from gen.rig.vllm.engine_core import Worker

ROOM = 64  # blocks. The server has memory for twice as many of the largest.


class Store:
    def __init__(self, cluster: Cluster, lock_ttl_seconds: int) -> None:
        self._cluster, self.chunk_tokens = cluster, Worker.block_size
        if deployment := cluster.deployment:
            blocks = deployment.options.get("blocks_per_chunk", 1)
            self.chunk_tokens = blocks * max(deployment.block_size)
        self.server = Server(self.chunk_tokens, lock_ttl_seconds, installed.server_options())
        cluster.enter_context(self.server)
        self.network = Network(cluster, self.server)
        installed.patch(cluster)
        cluster.callback(installed.unlink_shared_memory)  # Should the engine fail to start.

    @property
    def extra_config(self) -> dict[str, Any]:
        address = {"lmcache.mp.host": f"tcp://{LOOPBACK}", "lmcache.mp.port": self.server.port}
        return address | installed.connector_options()

    def attach(self, scheduler_half: Any) -> None:
        installed.unlink_shared_memory()
        self._cluster.callback(installed.disconnect, scheduler_half)
        self._cluster.callback(self.network.close)
