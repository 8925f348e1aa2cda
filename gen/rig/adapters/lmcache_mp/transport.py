"""One engine, and a server of its own."""

from gen.rig.adapters.lmcache_mp import fixes, installed
from gen.rig.adapters.lmcache_mp.peer import DEFAULT_TTL_SECONDS, SHORT_TTL_SECONDS, Peer
from gen.rig.adapters.lmcache_mp.store import ROOM, Store
from gen.rig.adapters.lmcache_mp.transfers import TransferMonitor
from gen.rig.adapters.lmcache_mp.windows import WINDOWS, Lookups
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import NotExercised
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.setup import Setup, one_engine
from gen.rig.transport import Transport
from gen.rig.vllm.engine_core import EngineSettings


class LMCacheMP(Transport):
    """Nothing reads the rig's clock here: only `server.let_locks_expire` makes time pass."""

    server: Peer
    windows = WINDOWS
    lease_seconds = DEFAULT_TTL_SECONDS

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        cluster.connector_class = installed.connector_class()
        self._earlier_sessions = 0

    def deploy(
        self,
        *,
        blocks: int = 1,
        failure_policy: str = "fail",
        short_ttl: bool = False,
        decode_tokens: int = 1,
    ) -> Setup:
        deployment, chosen = self.cluster.deployment, self.cluster.connector_class
        if (
            deployment
            and chosen is fixes.Shipped
            and fixes.Shipped.__module__ != installed.BUILT_IN
        ):
            if deployment.speculative_method == "eagle":
                raise NotExercised("LMCache's own class predates vLLM's block hashes for EAGLE")
            # Else second-step-crashes would end nearly every run.
            self.cluster.connector_class = fixes.combined(fixes.SuppliesResumedIds)
        ttl = SHORT_TTL_SECONDS if short_ttl else DEFAULT_TTL_SECONDS
        self._store = Store(self.cluster, ttl)
        self._process, self.network = self._store.server, self._store.network
        return one_engine(blocks, failure_policy, decode_tokens)

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        return settings.with_config(
            kv_connector="LMCacheMPConnector", kv_connector_extra_config=self._store.extra_config
        )

    def attach(self, engine: Engine) -> None:
        self._store.attach(engine.core.scheduler.connector)
        for worker in engine.workers:
            installed.copy_after_earlier_passes(worker)
        self.network.observer = TransferMonitor(engine, self._process).observe
        self.lookups = Lookups(engine)
        self.server = Peer(self._process, self.network, engine, self.lookups)

    @step
    def warm_up(self, name: str) -> None:
        """An earlier client sent this request's prompt, so the server has its chunk."""
        self.cluster.store_prompt(name, self.cluster.engine, sender=f"earlier-{name}")
        self._earlier_sessions = self._process.status.sessions

    def release_everything(self) -> None:
        self.network.deliver_all()

    def before_abort(self, name: str) -> None:
        self.lookups.before_abort(name)

    def view(self) -> View:
        status, names = self._process.status, self.cluster.engine.names
        sent = [(each.kind, names[each.request_id]) for each in self.network.in_flight]
        return {
            "network.in_flight": sorted(
                f"{kind} {name}" for kind, name in sent if not is_the_rigs_own(name)
            ),
            "server.chunks": status.chunks,
            "server.locked_chunks": status.locked_chunks,
            "server.prefetch_jobs": status.prefetch_jobs,
            "server.sessions": status.sessions - self._earlier_sessions,
        }

    def check_alive(self) -> None:
        self._process.check_alive()

    def room(self, engine: Engine) -> int:
        return ROOM

    def chunk_tokens(self, engine: Engine) -> int:
        return self._store.chunk_tokens

    def leaks(self) -> list[tuple[str, str]]:
        """The server is this test's own, so whatever it holds is for these requests."""
        status = self._process.status
        held = {"read-locked chunks": status.locked_chunks, "prefetch jobs": status.prefetch_jobs}
        detail = ", ".join(f"{what}: {count}" for what, count in held.items() if count)
        return [("server", f"its status still has {detail}")] if detail else []
