"""RightKV and NoUseAfterFree for the copies that the server makes from its own process."""

from collections.abc import Callable
from typing import Any

from gen.rig.adapters.lmcache_mp.network import Message
from gen.rig.adapters.lmcache_mp.server import Server
from gen.rig.engine import Engine

# The server unlocks just after it replies. Its status counts chunks and not readers, so when a
# chunk has another reader there is nothing to see, and the rig can only give it this long.
UNLOCK_SECONDS = 1.0


class TransferMonitor:
    def __init__(self, engine: Engine, server: Server) -> None:
        self._engine, self._server = engine, server

    def observe(self, message: Message, handle: Callable[[], Any]) -> Any:
        if message.kind == "RETRIEVE":
            return self._retrieve(message, handle)
        return self._store(message, handle) if message.kind == "STORE" else handle()

    def _retrieve(self, message: Message, handle: Callable[[], Any]) -> Any:
        server, locked = self._server, self._server.status.locked_chunks
        _, has_copied = reply = handle()
        if has_copied:
            self._check_owner(message, "wrote into")
            server.comes_true(lambda: server.status.locked_chunks < locked, UNLOCK_SECONDS)
        return reply

    def _store(self, message: Message, handle: Callable[[], Any]) -> Any:
        server, chunks = self._server, self._server.status.chunks
        reply = handle()
        server.wait_until(lambda: not server.status.unfinished_writes, "finish a store")
        if server.status.chunks > chunks:  # Else it had the chunk already, and read nothing.
            self._check_owner(message, "read")
            self._engine.contents.observe_store(message.request_id, message.blocks)
        return reply

    def _check_owner(self, message: Message, did: str) -> None:
        name, owners = message.request_id, self._engine.block_owners
        if any(owners.get(block) != name for block in message.blocks):
            detail = f"the server {did} a block that {name} had lost"
            self._engine.contents.report("NoUseAfterFree", detail)
