"""Pull mode's adapter, which here also runs the writer threads."""

from gen.rig.adapters.nixl_pull.adapter import NixlAdapter
from gen.rig.adapters.nixl_push.network import PushNetwork


class NixlPushAdapter(NixlAdapter):
    network_class = PushNetwork
    network: PushNetwork

    def release(self, request_id: str) -> None:
        for _ in ("the registration", "the write and its completion"):
            self.network.run_writers()
            super().release(request_id)
        self.network.run_writers()
