"""One P and one D, with NIXL between them and a writer thread in each worker."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gen.rig.adapters.nixl_pull.agent import Read
from gen.rig.adapters.nixl_pull.transport import Nixl
from gen.rig.adapters.nixl_push.network import REGISTERS, PushNetwork, decode_notification
from gen.rig.adapters.nixl_push.windows import WINDOWS
from gen.rig.errors import check_choice
from gen.rig.setup import Routing, Setup


class NixlPush(Nixl):
    network: PushNetwork
    network_class: Callable[..., Any] = PushNetwork
    windows = WINDOWS
    poster = "prefill worker"

    def deploy(
        self, *, routing: str = "sequential", transfer_ids: str = "unique", **settings: Any
    ) -> Setup:
        """The concurrent router is like vLLM's example proxy for push mode."""
        check_choice("routing", routing, "sequential", "concurrent")
        check_choice("transfer_ids", transfer_ids, "unique", "client", "none")
        setup = super().deploy(**settings)
        self.network = self.network_class(self.cluster, self)
        self.lease_seconds = self.network.lease_seconds
        # Without a transfer id P may answer with no parameters, and a router then goes on to D.
        routes = Routing(needs_params=transfer_ids != "none", transfer_ids=transfer_ids)
        if routing == "concurrent":
            routes = replace(routes, prefill_address=self._prefill_address, aborts_on_both=True)
        return replace(setup, routing=routes)

    def move_clock(self, seconds: float) -> None:
        self.network.run_writers()
        super().move_clock(seconds)

    def reader_of(self, read: Read) -> str | None:
        """A write's completion names the request on D."""
        return read.target.owner.names[decode_notification(read.notification)[1][0]]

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
