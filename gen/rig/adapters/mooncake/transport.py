"""One P and one D, with Mooncake between them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gen.rig.adapters.mooncake.network import MooncakeNetwork
from gen.rig.adapters.mooncake.windows import WINDOWS
from gen.rig.engine import Engine
from gen.rig.errors import RigError, check_choice
from gen.rig.journal import View, is_the_rigs_own
from gen.rig.model import Work
from gen.rig.monitors.leaks import find_ids
from gen.rig.prefill_decode import PrefillDecode, require_one_rank
from gen.rig.settling import Settler
from gen.rig.setup import Routing, Setup
from gen.rig.vllm.engine_core import EngineSettings, Worker
from gen.rig.vllm.layered_worker import LayeredWorker


class _LayerwiseWorker(LayeredWorker):
    def queue_pass(self, batch: list[Work]) -> Callable[[], None]:
        """The writes that the hooks start are held back, so the KV need not be there yet."""
        self.run_layers(attend=lambda _: None)
        return Worker.queue_pass(self, batch)


class MooncakeSettler(Settler):
    def judge_leaks(self, ids: dict[Engine, list[str]]) -> None:
        """First let layerwise placeholders, and then their ids, expire: each takes a step of P."""
        for _ in range(2 * self.cluster.network.is_layerwise):
            self.cluster.submit_another_request()
            self.run_to_rest()
            self.wait_out_leases(1)
        super().judge_leaks(ids)


class Mooncake(PrefillDecode):
    network: MooncakeNetwork
    network_class = MooncakeNetwork
    windows = WINDOWS
    settler = MooncakeSettler
    lease_seconds = MooncakeNetwork.lease_seconds

    def deploy(
        self, *, transfer_mode: str = "request", num_workers: int | None = None, **settings: Any
    ) -> Setup:
        if num_workers is not None and num_workers < 1:
            raise RigError(f"P needs a sender: num_workers is {num_workers}")
        self._options = {} if num_workers is None else {"num_workers": num_workers}
        check_choice("transfer_mode", transfer_mode, "request", "layerwise")
        setup = super().deploy(**settings)
        require_one_rank(setup, "mooncake")
        self.network = self.network_class(self.cluster, transfer_mode == "layerwise", num_workers)
        return replace(setup, routing=Routing(self.network.prefill_address))

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        extra = self.network.configure(self._options)
        if self.network.is_layerwise:
            extra["transfer_mode"] = "layerwise"
            settings = replace(settings, worker=_LayerwiseWorker)
        return settings.with_config(
            kv_connector="MooncakeConnector", kv_connector_extra_config=extra
        )

    def attach(self, engine: Engine) -> None:
        self.network.attach([each.connector for each in engine.workers])

    def release_everything(self) -> None:
        self.network.release_everything()

    def held_up(self) -> set[str]:
        return self.network.held_up

    def queued_behind(self, others: set[str]) -> set[str]:
        return self.network.queued_behind(others)

    def move_clock(self, seconds: float) -> None:
        self.network.move_clock(seconds)

    def view(self) -> View:
        self.network.loops.run_until_quiet()
        names = {transfer: name for name, transfer in self.cluster.router.transfer_ids.items()}
        known_to_prefill = find_ids(self.cluster.prefill.worker.connector, names)
        lists = {
            "network.pulls": self.network.pulls,
            "network.writes": self.network.writes,
            "network.layers": self.network.layers,
            "network.acks": self.network.acks,
            "prefill.transfers": sorted({names[each] for each, _ in known_to_prefill}),
        }
        return {key: [n for n in each if not is_the_rigs_own(n)] for key, each in lists.items()}
