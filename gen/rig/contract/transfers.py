"""What a test can do to the connector's transfers, as far as its adapter allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gen.rig.contract.adapter import Adapter
from gen.rig.journal import step

if TYPE_CHECKING:
    from gen.rig.contract.cluster import AnyConnector


class Transfers:
    name = "transfers"

    def __init__(self, cluster: AnyConnector) -> None:
        self.journal, self._cluster = cluster.journal, cluster

    @property
    def are_held(self) -> bool:
        return type(self._cluster.adapter).release is not Adapter.release

    @step
    def finish(self, name: str) -> None:
        for engine in self._cluster.engines:
            if (request_id := engine.request_id(name)) in engine.prompts:
                self._cluster.adapter.release(request_id)

    @step
    def fail(self, name: str) -> None:
        cluster = self._cluster
        calls, request_id = cluster.router.calls_of(name), cluster.engines[-1].request_id(name)
        if calls.is_loading and cluster.adapter.fail(request_id):
            calls.was_made_to_fail = self.journal.has_fault = True
        else:
            cluster.missed.append(f"no adapter failed the load of {name}")

    def finish_all(self) -> None:
        for engine in self._cluster.engines:
            for request_id in list(engine.prompts):
                self._cluster.adapter.release(request_id)
