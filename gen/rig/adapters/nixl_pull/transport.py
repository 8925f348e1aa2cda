"""One P and one D, with NIXL between them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gen.rig import crowd
from gen.rig.adapters.nixl_pull.agent import Read
from gen.rig.adapters.nixl_pull.network import NixlNetwork
from gen.rig.adapters.nixl_pull.settling import NixlSettler
from gen.rig.adapters.nixl_pull.windows import WINDOWS
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.follow_ups import Client
from gen.rig.journal import View, step
from gen.rig.model import KVCache
from gen.rig.prefill_decode import PrefillDecode
from gen.rig.setup import Setup
from gen.rig.vllm.engine_core import EngineSettings


class Nixl(PrefillDecode):
    """What the pull and push modes share. A subclass is also its network's Observer."""

    network: NixlNetwork
    network_class: Callable[..., Any] = NixlNetwork
    settler = NixlSettler
    poster: str  # the component that makes transfer handles

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        return settings.with_config(**self.network.kv_transfer_config())

    def attach(self, engine: Engine) -> None:
        self.network.attach(engine)

    def release_everything(self) -> None:
        self.network.release_everything()

    def held_up(self) -> set[str]:
        return self.network.held_up

    def view(self) -> View:
        return self.network.view()

    def follow_up(self, client: Client) -> None:
        crowd.send(client)

    def leaks(self) -> list[tuple[str, str]]:
        return [
            (self.poster, f"a transfer handle of {each.request} is never released")
            for each in self.network.unreleased
        ]

    def on_load(self, read: Read, part: slice) -> None:
        if not self.network.options.get("host_buffers"):  # Else it writes no block of the cache.
            engine = read.target.owner
            request_id = read.request and engine.request_id(read.request)
            engine.contents.observe_load(request_id, read.target.rank, read.blocks(part))


class NixlPull(Nixl):
    windows = WINDOWS
    poster = "decode worker"

    def deploy(self, *, kv_lease_duration: int | None = None, **settings: Any) -> Setup:
        setup = super().deploy(**settings)
        self.network = self.network_class(self.cluster, self)
        self.network.lease_seconds = kv_lease_duration or self.network.lease_seconds
        self.lease_seconds = self.network.lease_seconds
        self.journal.after_step.append(self.network.excuse_refused_reads)
        return setup

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        settings = super().configure(name, settings)
        if self.network.wants_slots_first:
            settings = replace(settings, worker=_slots_first(settings.worker))
        return replace(settings, shares_request_ids=not self.network.names_remote_request)

    @step
    def advance(self, *, sixty_fourths: int) -> None:
        """Move the clock by these parts of a second. Unlike in `wait`, no engine turns."""
        if sixty_fourths < 0:
            raise RigError(f"time cannot go back: sixty_fourths is {sixty_fourths}")
        self.move_clock(sixty_fourths / 64)

    def reader_of(self, read: Read) -> str | None:
        """A read's release names P's request. Between its readers, the target block decides."""
        readers = [
            name
            for name, route in self.cluster.router.routes.items()
            if self.cluster.prefill.request_id(route.source).encode() in read.notification
        ]
        return readers[0] if len(readers) == 1 else read.block_owner

    def on_send(self, payload: bytes) -> None:
        """A release begins with its request's id. A heartbeat lists some after a prefix."""
        for request_id, name in self.cluster.prefill.names.items():
            if (at := payload.find(request_id.encode())) >= 0:
                self.journal.signal(f"decode sends {'heartbeat' if at else 'release'} {name}")


def _slots_first(worker: Any) -> Any:
    class SlotsFirst(worker):
        def allocate(self, blocks: int) -> tuple[dict[str, Any], KVCache]:
            layers = {
                name: tensor.transpose(2, 3).contiguous()
                for name, tensor in super().allocate(blocks)[0].items()
            }
            return layers, KVCache([half.transpose(1, 2) for t in layers.values() for half in t])

    return SlotsFirst
