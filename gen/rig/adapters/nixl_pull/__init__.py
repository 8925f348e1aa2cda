"""NixlConnector in pull mode."""

from dataclasses import replace
from typing import Any

from gen.rig.adapters.nixl_pull.network import NixlNetwork
from gen.rig.adapters.nixl_pull.subclassing import with_connector
from gen.rig.adapters.nixl_pull.windows import WINDOWS
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.model import KVCache
from gen.rig.prefill_decode import PrefillDecode
from gen.rig.vllm.engine_core import EngineSettings


def _slots_first(worker: Any) -> Any:
    class SlotsFirst(worker):
        def allocate(self, blocks: int) -> tuple[dict[str, Any], KVCache]:
            layers = {
                name: tensor.transpose(2, 3).contiguous()
                for name, tensor in super().allocate(blocks)[0].items()
            }
            return layers, KVCache([half.transpose(1, 2) for t in layers.values() for half in t])

    return SlotsFirst


class NixlPull(PrefillDecode):
    network: NixlNetwork
    windows = WINDOWS
    connector_class: type | None = None  # in place of vLLM's, if set before `start`

    def open_network(self) -> NixlNetwork:
        network = NixlNetwork(self, self.clock, self.journal, self)
        network.lease_seconds = self._kv_lease_duration or network.lease_seconds
        return network

    @step
    def start(self, /, *, kv_lease_duration: int | None = None, **settings: Any) -> None:
        self._kv_lease_duration = kv_lease_duration
        super().start(**settings)

    @step
    def advance(self, *, sixty_fourths: int) -> None:
        """Move the clock by these parts of a second. Unlike in `wait`, no engine turns."""
        if sixty_fourths < 0:
            raise RigError(f"time cannot go back: sixty_fourths is {sixty_fourths}")
        self.clock.now += sixty_fourths / 64

    def start_engine(self, name: str, settings: EngineSettings) -> Engine:
        settings = with_connector(settings, self.connector_class)
        shared = not self.network.names_remote_request
        worker = (
            _slots_first(settings.worker) if self.network.wants_slots_first else settings.worker
        )
        engine = self.add_engine(name, replace(settings, shares_request_ids=shared, worker=worker))
        engine.on_kill.append(self.network.kill_switch())
        return engine

    def view(self) -> View:
        return super().view() | {key: value for key, value in self.network.view().items() if value}

    def peer_leaks(self) -> list[tuple[str, str]]:
        return [
            ("decode worker", f"a transfer handle of {read.request} is never released")
            for read in self.network.unreleased
        ]

    def reader_of(self, release: bytes, descriptor: int) -> str | None:
        """A read's release names P's request. Between its readers, the target block decides."""
        readers = [
            name
            for name, route in self.router.routes.items()
            if self.prefill.request_id(route.source).encode() in release
        ]
        if len(readers) == 1:
            return readers[0]
        return self.decode.names.get(self.decode.block_owners.get(self._block(descriptor), ""))

    def on_load(self, name: str | None, rank: int, descriptors: list[int]) -> None:
        request_id = name and self.decode.request_id(name)
        self.decode.contents.observe_load(request_id, rank, map(self._block, descriptors))

    def on_send(self, payload: bytes) -> None:
        """A release begins with its request's id. A heartbeat lists some after a prefix."""
        for request_id, name in self.prefill.names.items():
            if (at := payload.find(request_id.encode())) >= 0 and not is_the_rigs_own(name):
                self.journal.signal(f"decode sends {'heartbeat' if at else 'release'} {name}")

    def _block(self, descriptor: int) -> int:
        """A descriptor's number is its region's times the number of blocks, plus its block's."""
        return descriptor % int(self.decode.worker.cache.blocks)


CLUSTER = NixlPull
