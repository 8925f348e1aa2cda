"""The adapter of MooncakeConnector and MooncakePullConnector, over the spec rig's network."""

from dataclasses import replace
from typing import Any

from gen.rig.adapters.mooncake.network import MooncakeNetwork
from gen.rig.contract import clocks
from gen.rig.contract.built_in import BuiltIn
from gen.rig.setup import Routing
from gen.rig.windows import Windows


class PairAdapter(BuiltIn):
    holds_everything = True
    network: MooncakeNetwork

    def configure(self, config: dict[str, Any], loads: str) -> None:
        cluster, extra = self.cluster, self.extra(config)
        if not cluster.engines:
            is_layerwise = extra.get("transfer_mode") == "layerwise"
            reads = config["kv_connector"] == "MooncakePullConnector"
            self.network = MooncakeNetwork(cluster, is_layerwise, extra.get("num_workers"), reads)
            # P answers with no kv_transfer_params: the router itself tells D where P is.
            routing = Routing(self.network.prefill_address, self._could_orders_cross)
            cluster.setup = replace(cluster.setup, routing=routing)
        extra |= self.network.configure(extra)

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        self.network.attach(worker_halves)

    def release(self, request_id: str) -> None:
        if self.network.is_holding:
            prefill, name = self.cluster.prefill, self._name(request_id)
            self.network.release_everything(but={prefill.names[e] for e in prefill.known} - {name})

    def fail(self, request_id: str) -> bool:
        self.network.deliver_pulls()
        self.network.fail_transfer(self._name(request_id))
        return self.network.has_failed_write

    def pass_timeouts(self) -> bool:
        """The longest is D's wait, a minute more than a lease."""
        for _ in range(2):
            self.network.move_clock(self.network.lease_seconds)
        clocks.advance(2 * self.network.lease_seconds)
        return True

    def windows(self) -> Windows:
        return {
            "ReleaseBesidePull": lambda _: self.network.has_release_beside_pull,
            "PrefillsOwnHitEndsUnused": lambda _: self._has_ended_a_hit(),
        }

    def _has_ended_a_hit(self) -> bool:
        """Another connector has given it blocks on P, which no forward pass has used."""
        prefill = self.cluster.engines[0]
        return any(
            calls.async_loads and calls.has_finish_begun and key not in prefill.computed
            for key, calls in prefill.calls.items()
        )

    def _could_orders_cross(self) -> bool:
        """The router then waits for P's answer. The spec's rig has the findings that follow."""
        prefill, deployment = self.cluster.prefill, self.cluster.deployment
        if not deployment or deployment.small_pool:
            return True
        return len(prefill.live | prefill.held) > prefill.settings.requests

    def _name(self, request_id: str) -> str:
        return next(e.names[request_id] for e in self.cluster.engines if request_id in e.names)
