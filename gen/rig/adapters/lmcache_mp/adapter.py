"""LMCacheMPConnector under the contract. The server's locks are left to its own spec's rig.

On a CPU its loads and stores block, so none is held.
"""

from typing import Any

from gen.rig.adapters.lmcache_mp import installed
from gen.rig.adapters.lmcache_mp.peer import DEFAULT_TTL_SECONDS
from gen.rig.adapters.lmcache_mp.store import ROOM, Store
from gen.rig.contract.built_in import BuiltIn
from gen.rig.engine import Engine


class LMCacheMPAdapter(BuiltIn):
    def start(self) -> None:
        self._store = Store(self.cluster, DEFAULT_TTL_SECONDS)

    def configure(self, config: dict[str, Any], loads: str) -> None:
        """The factory would prefer LMCache's own class to vLLM's."""
        chosen = installed.connector_class()
        config.update(kv_connector=chosen.__name__, kv_connector_module_path=chosen.__module__)
        self.extra(config).update(self._store.extra_config)

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        self._store.attach(scheduler_half)

    def room(self, engine: Engine) -> int:
        return ROOM

    def chunk_tokens(self, engine: Engine) -> int:
        return self._store.chunk_tokens

    def release(self, request_id: str) -> None:
        self._store.network.deliver_all()
