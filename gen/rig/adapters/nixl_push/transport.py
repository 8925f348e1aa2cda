"""One P and one D, with NIXL between them and a writer thread in each worker."""

from dataclasses import replace
from typing import Any

from gen.rig.adapters.nixl_pull.transport import Nixl
from gen.rig.adapters.nixl_push.network import REGISTERS, PushNetwork, decode_notification
from gen.rig.adapters.nixl_push.windows import WINDOWS
from gen.rig.engine import Engine
from gen.rig.errors import check_choice
from gen.rig.prefill_decode import require_one_rank
from gen.rig.setup import Routing, Setup


class NixlPush(Nixl):
    network: PushNetwork
    windows = WINDOWS
    poster = "prefill worker"

    def deploy(
        self, *, routing: str = "sequential", transfer_ids: str = "unique", **settings: Any
    ) -> Setup:
        """The concurrent router is like vLLM's example proxy for push mode."""
        check_choice("routing", routing, "sequential", "concurrent")
        check_choice("transfer_ids", transfer_ids, "unique", "client", "none")
        setup = super().deploy(**settings)
        require_one_rank(setup, "nixl-push")
        self.network = PushNetwork(self.cluster, self)
        self.lease_seconds = self.network.lease_seconds
        # Without a transfer id P may answer with no parameters, and a router then goes on to D.
        routes = Routing(needs_params=transfer_ids != "none", transfer_ids=transfer_ids)
        if routing == "concurrent":
            routes = replace(routes, prefill_address=self._prefill_address, aborts_on_both=True)
        return replace(setup, routing=routes)

    def attach(self, engine: Engine) -> None:
        super().attach(engine)
        self.network.adopt_writer(engine.name)
        engine.on_kill.append(self.network.writers[engine.name].kill)

    def move_clock(self, seconds: float) -> None:
        self.network.run_writers()
        super().move_clock(seconds)

    def reader_of(self, release: bytes, descriptor: int) -> str | None:
        """A write's completion names the request on D."""
        return self.cluster.decode.names[decode_notification(release)[1][0]]

    def on_load(self, name: str | None, rank: int, descriptors: list[int]) -> None:
        """Report the write's target blocks on D. The descriptors that are given are P's."""
        decode = self.cluster.decode
        targets = [each for write in self.network.under_way(name) for each in write.descriptors[1]]
        request_id = name and decode.request_id(name)
        decode.contents.observe_load(request_id, rank, map(self.block_of, targets))

    def on_send(self, payload: bytes) -> None:
        decode, (event, ids) = self.cluster.decode, decode_notification(payload)
        for request_id, name in decode.names.items():
            remote_id = (decode.params[request_id] or {}).get("remote_request_id")
            if request_id in ids or remote_id in ids:
                self.journal.signal(f"{event} {name}")
                if event == REGISTERS:
                    self.network.registered.add(name)

    def _prefill_address(self, client_id: str) -> dict[str, Any]:
        """A router that does not wait for P cannot know the suffix that P adds to the id."""
        prefill = self.cluster.prefill
        scheduler_half = prefill.core.scheduler.connector.connector_scheduler
        return {
            "remote_request_id": client_id,
            "remote_engine_id": scheduler_half.engine_id,
            "remote_host": scheduler_half.side_channel_host,
            "remote_port": scheduler_half.side_channel_port,
            "tp_size": prefill.settings.ranks,
        }
