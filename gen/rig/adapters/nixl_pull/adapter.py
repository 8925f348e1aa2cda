"""Puts the contract's engines on the network that the spec's tests use."""

import sys
from typing import Any

from gen.rig.adapters.nixl_pull.agent import Read
from gen.rig.adapters.nixl_pull.network import NixlNetwork
from gen.rig.contract.built_in import BuiltIn
from gen.rig.windows import Windows


class NixlAdapter(BuiltIn):
    """It holds transfers and notifications back. A handshake ends as soon as it begins."""

    network_class: type[NixlNetwork] = NixlNetwork
    holds_everything = True

    def start(self) -> None:
        self.network = self.network_class(self.cluster, self)
        self.network.holds_handshakes = False
        self._to_fail: set[str | None] = set()
        self.cluster.journal.after_step.append(self.network.excuse_refused_reads)
        self._has_late_sample = False

    def configure(self, config: dict[str, Any], loads: str) -> None:
        extra = self.extra(config)
        self.network.lease_seconds = extra.get("kv_lease_duration", self.network.lease_seconds)
        ours = self.network.kv_transfer_config()
        config["kv_buffer_device"] = ours["kv_buffer_device"]
        extra |= ours["kv_connector_extra_config"] | extra
        if extra.get("bidirectional_kv_xfer"):
            # Only the spec's tests wait for D to give up a turn's blocks, so here it keeps none.
            extra["decoder_kv_blocks_ttl"], extra["kv_recompute_threshold"] = 0, sys.maxsize

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        self.network.attach(self.cluster.engines[-1])

    def release(self, request_id: str) -> None:
        self.network.excuse_refused_reads()
        self._move(self._name(request_id))

    def fail(self, request_id: str) -> bool:
        """Its transfer may have yet to be posted."""
        self._to_fail.add(self._name(request_id))
        self.release(request_id)
        return True

    def pass_timeouts(self) -> bool:
        self.cluster.clock.now += self.network.lease_seconds + 1
        return True

    def count_locks(self) -> int:
        return len(self.network.unreleased)

    def windows(self) -> Windows:
        return {"SampleReadsReleasedBlocks": lambda _: self._has_late_sample}

    # As the network's Observer.

    def reader_of(self, read: Read) -> str | None:
        return read.block_owner

    def on_load(self, read: Read, part: slice) -> None:
        """The contract's monitors see for themselves what lands."""
        route = self.cluster.router.routes.get(read.request or "")
        if route and route.children and read.operation == "READ":
            source = read.notification.decode().rpartition(":")[0]
            self._has_late_sample |= source not in read.source.owner.held

    def on_send(self, payload: bytes) -> None:
        pass

    def _move(self, name: str) -> None:
        for read in self.network.under_way():
            if read.request in self._to_fail:
                read.fail()
            elif read.request in (name, None):
                read.move_rest()
        self.network.deliver_notifications()

    def _name(self, request_id: str) -> str:
        return next(e.names[request_id] for e in self.cluster.engines if request_id in e.names)
