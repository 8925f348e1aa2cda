"""NixlPushConnector."""

from typing import Any
from unittest import mock

from gen.rig.adapters.nixl_pull.subclassing import with_connector
from gen.rig.adapters.nixl_push.network import PushNetwork, decode_notification
from gen.rig.adapters.nixl_push.router import ROUTERS, PushRouter
from gen.rig.adapters.nixl_push.windows import WINDOWS
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.prefill_decode import PrefillDecode
from gen.rig.vllm.engine_core import EngineSettings


class NixlPush(PrefillDecode):
    network: PushNetwork
    router: PushRouter
    windows = WINDOWS
    connector_class: type | None = None  # in place of vLLM's, if set before `start`

    def open_network(self) -> PushNetwork:
        return PushNetwork(self, self.clock, self.journal, self)

    @step
    def start(self, /, *, routing: str = "sequential", **settings: Any) -> None:
        if routing not in ROUTERS:
            raise RigError(f"routing is one of {', '.join(map(repr, ROUTERS))}, not {routing!r}")
        super().start(**settings)
        self.router = ROUTERS[routing](self.prefill, self.decode, self.router.shape)

    def start_engine(self, name: str, settings: EngineSettings) -> Engine:
        if settings.ranks > 1:
            raise RigError("the rig drives nixl-push with one rank on each side")
        engine = self.add_engine(name, with_connector(settings, self.connector_class))
        # P pairs requests by the client's id, so both engines get the same, and add their suffix.
        self.enter_context(mock.patch.object(engine, "_external_id", PushRouter.client_id))
        self.network.adopt_writer(name)
        engine.on_kill += [self.network.kill_switch(), self.network.writers[name].kill]
        return engine

    def tick(self) -> None:
        self.network.run_writers()
        super().tick()

    def view(self) -> View:
        return super().view() | {key: value for key, value in self.network.view().items() if value}

    def peer_leaks(self) -> list[tuple[str, str]]:
        return [
            ("prefill worker", f"a transfer handle of {write.request} is never released")
            for write in self.network.unreleased
        ]

    # What the network needs to know of the requests.

    def reader_of(self, release: bytes, descriptor: int) -> str | None:
        """A write's completion names the request on D."""
        return self.decode.names[decode_notification(release)[1][0]]

    def on_load(self, name: str | None, rank: int, descriptors: list[int]) -> None:
        """These descriptors are P's. D's are numbered by region, and then by block."""
        blocks = int(self.decode.worker.cache.blocks)
        targets = [each for write in self.network.under_way(name) for each in write.descriptors[1]]
        request_id = name and self.decode.request_id(name)
        self.decode.contents.observe_load(request_id, rank, [each % blocks for each in targets])

    def on_send(self, payload: bytes) -> None:
        event, ids = decode_notification(payload)
        for request_id, name in self.decode.names.items():
            remote_id = (self.decode.params[request_id] or {}).get("remote_request_id")
            if (request_id in ids or remote_id in ids) and not is_the_rigs_own(name):
                self.journal.signal(f"{event} {name}")


CLUSTER = NixlPush
