"""One engine, its clients and a server of its own."""

import itertools
from typing import Any

from gen.rig.adapters.lmcache_mp import installed
from gen.rig.adapters.lmcache_mp.network import Network
from gen.rig.adapters.lmcache_mp.peer import DEFAULT_TTL_SECONDS, SHORT_TTL_SECONDS, Peer
from gen.rig.adapters.lmcache_mp.router import Router
from gen.rig.adapters.lmcache_mp.server import Server
from gen.rig.adapters.lmcache_mp.transfers import TransferMonitor
from gen.rig.adapters.lmcache_mp.windows import WINDOWS
from gen.rig.cluster import Cluster
from gen.rig.environment import LOOPBACK
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.vllm import engine_core


class LMCacheMP(Cluster):
    windows = WINDOWS

    def __init__(self) -> None:
        super().__init__()
        self.connector_class: Any = installed.connector_class()  # A test may put a subclass here.
        self._serial = itertools.count(1)
        self._earlier_sessions = 0

    @step
    def start(
        self, *, blocks: int = 1, failure_policy: str = "fail", short_ttl: bool = False
    ) -> None:
        ttl = SHORT_TTL_SECONDS if short_ttl else DEFAULT_TTL_SECONDS
        process = Server(engine_core.Worker.block_size, ttl, installed.server_options())
        self.enter_context(process)
        self.network = Network(self, process)
        installed.patch(self)
        transfer = {
            "kv_connector": self.connector_class.__name__,
            "kv_connector_module_path": self.connector_class.__module__,
            "kv_role": "kv_both",
            "kv_load_failure_policy": failure_policy,
            "kv_connector_extra_config": {
                "lmcache.mp.host": f"tcp://{LOOPBACK}",
                "lmcache.mp.port": process.port,
                **installed.connector_options(),
            },
        }
        try:
            self.engine = self.add_engine("engine", engine_core.EngineSettings(transfer, blocks))
        finally:
            installed.unlink_shared_memory()
        self.callback(installed.disconnect, self.engine.core.scheduler.connector)
        self.callback(self.network.close)
        self.network.observer = TransferMonitor(self.engine, process).observe
        self.router = Router(self.engine)
        self.server = Peer(process, self.network, self.engine, self.router)

    @step
    def warm_up(self, name: str) -> None:
        """An earlier client sent this request's prompt, so the server has its chunk."""
        self.router.submit(f"earlier-{name}", prompt=name)
        self.run_to_rest()
        for tensor in self.engine.worker.cache.tensors:
            tensor[..., :-1] = 0  # Else what it left in the block could pass for a load.
        self._earlier_sessions = self.server.process.status.sessions

    def view(self) -> View:
        status, names = self.server.process.status, self.engine.names
        sent = [(each.kind, names[each.request_id]) for each in self.network.in_flight]
        seen: View = {
            "network.in_flight": sorted(
                f"{k} {name}" for k, name in sent if not is_the_rigs_own(name)
            ),
            "server.chunks": status.chunks,
            "server.locked_chunks": status.locked_chunks,
            "server.prefetch_jobs": status.prefetch_jobs,
            "server.sessions": status.sessions - self._earlier_sessions,
        }
        return super().view() | {key: value for key, value in seen.items() if value}

    @property
    def lease_seconds(self) -> float:
        """Nothing reads the rig's clock here: only `server.let_locks_expire` makes time pass."""
        return DEFAULT_TTL_SECONDS

    def is_holding_up(self) -> bool:
        return False

    def release_everything(self) -> None:
        self.network.deliver_all()

    def run_to_rest(self) -> None:
        super().run_to_rest()
        self.server.process.check_alive()  # What follows a server's death is no finding.

    def submit_another_request(self) -> None:
        self.router.submit(f"extra{next(self._serial)}")

    def peer_leaks(self) -> list[tuple[str, str]]:
        """The server is this test's own, so whatever it holds is for these requests."""
        status = self.server.process.status
        held = {"read-locked chunks": status.locked_chunks, "prefetch jobs": status.prefetch_jobs}
        detail = ", ".join(f"{what}: {count}" for what, count in held.items() if count)
        return [("server", f"its status still has {detail}")] if detail else []
