"""What a test can have the server do."""

from gen.rig.adapters.lmcache_mp.network import Network
from gen.rig.adapters.lmcache_mp.server import Server
from gen.rig.adapters.lmcache_mp.windows import Lookups
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import step

DEFAULT_TTL_SECONDS = 300
# A lock's clock is in native code, so a test that lets one expire waits this long in earnest.
SHORT_TTL_SECONDS = 5


class Peer:
    name = "server"

    def __init__(self, process: Server, network: Network, engine: Engine, lookups: Lookups) -> None:
        self.process, self._network, self._engine, self._lookups = process, network, engine, lookups
        self.journal = engine.journal
        self.expired_before_load = False

    @step
    def handle(self, kind: str, name: str) -> None:
        """Handle that message of the request, and all that its sender sent before it."""
        self._network.deliver(kind, self._engine.request_id(name))

    @step
    def let_locks_expire(self) -> None:
        if self.process.lock_ttl_seconds != SHORT_TTL_SECONDS:
            raise RigError("locks expire only after cluster.start(short_ttl=True)")
        self.expired_before_load |= self._lookups.awaits_load and self._is_locked()
        self.journal.record_fault(self._engine.names[each] for each in self._engine.live)
        self.process.wait_until(lambda: not self._is_locked(), "let its locks expire")

    def _is_locked(self) -> bool:
        return bool(self.process.status.locked_chunks)
