"""One P and one D, with Mooncake between them."""

from dataclasses import replace
from typing import Any

from gen.rig.adapters.mooncake.network import MooncakeNetwork
from gen.rig.adapters.mooncake.windows import WINDOWS
from gen.rig.deployment import Deployment, Routing
from gen.rig.engine import Engine
from gen.rig.environment import LOOPBACK
from gen.rig.journal import View, is_the_rigs_own
from gen.rig.monitors.leaks import find_ids
from gen.rig.prefill_decode import PrefillDecode, require_one_rank
from gen.rig.vllm.engine_core import EngineSettings


class Mooncake(PrefillDecode):
    network: MooncakeNetwork
    windows = WINDOWS
    lease_seconds = MooncakeNetwork.lease_seconds

    def deploy(self, **settings: Any) -> Deployment:
        deployment = super().deploy(**settings)
        require_one_rank(deployment, "mooncake")
        self.network = MooncakeNetwork(self.cluster)
        return replace(deployment, routing=Routing(self._prefill_address))

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        return settings.with_config(
            kv_connector="MooncakeConnector", kv_connector_extra_config={"mooncake_protocol": "tcp"}
        )

    def attach(self, engine: Engine) -> None:
        if engine.name == "decode":
            self.cluster.callback(self._shut_down)

    def release_everything(self) -> None:
        self.network.release_everything()

    def is_holding_up(self) -> bool:
        return self.network.is_holding_up

    def move_clock(self, seconds: float) -> None:
        super().move_clock(seconds)
        self.network.loops.run_until_quiet()

    def view(self) -> View:
        names = {transfer: name for name, transfer in self.cluster.router.transfer_ids.items()}
        known_to_prefill = find_ids(self.cluster.prefill.worker.connector, names)
        lists = {
            "network.pulls": self.network.pulls,
            "network.writes": self.network.writes,
            "prefill.transfers": sorted(names[each] for each in known_to_prefill),
        }
        return {key: [n for n in each if not is_the_rigs_own(n)] for key, each in lists.items()}

    def _prefill_address(self, _: str) -> dict[str, Any]:
        return {
            "remote_bootstrap_addr": f"http://{LOOPBACK}:{self.network.bootstrap_port}",
            "remote_engine_id": self.cluster.prefill.worker.config.kv_transfer_config.engine_id,
        }

    def _shut_down(self) -> None:
        """The worker half shuts down only when it is collected, and then waits for its sockets."""
        self.network.loops.cancel_tasks()
        for engine in self.cluster.engines:
            worker: Any = engine.worker.connector.connector_worker
            with engine.worker.as_this_process():
                worker.shutdown()
            worker.shutdown = lambda: None
        self.network.loops.close()
