"""One P and one D, with Mooncake between them."""

from dataclasses import replace
from typing import Any

from gen.rig.adapters.ascend_mooncake import npu
from gen.rig.adapters.ascend_mooncake.network import MooncakeNetwork
from gen.rig.adapters.ascend_mooncake.windows import WINDOWS
from gen.rig.adapters.ascend_mooncake.worker import AscendWorker
from gen.rig.engine import Engine
from gen.rig.journal import View, is_the_rigs_own
from gen.rig.prefill_decode import PrefillDecode
from gen.rig.router import REJECTED
from gen.rig.setup import Setup
from gen.rig.vllm.engine_core import EngineSettings


class AscendMooncake(PrefillDecode):
    network: MooncakeNetwork
    windows = WINDOWS
    lease_seconds = MooncakeNetwork.lease_seconds

    def deploy(self, **settings: Any) -> Setup:
        setup = super().deploy(**settings)
        self.network = MooncakeNetwork(self.cluster)
        return setup

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        one_rank = {"tp_size": 1, "dp_size": 1}
        settings = settings.with_config(
            kv_connector=npu.CONNECTOR_NAME,
            kv_connector_extra_config={"prefill": one_rank, "decode": one_rank},
        )
        # Without P's id, D's "done" names the request by D's own.
        shares_ids = "remote_request_id" not in npu.connector_module().ReqMeta.__annotations__
        return replace(settings, shares_request_ids=shares_ids, worker=AscendWorker)

    def attach(self, engine: Engine) -> None:
        engine.worker.clock = self.cluster.clock

    def release_everything(self) -> None:
        self.network.release_everything()

    def held_up(self) -> set[str]:
        """A slow read does not count: nothing bounds how long a load takes."""
        names = self.cluster.decode.names
        return {names[each].removesuffix(REJECTED) for each in self.network.awaiting_done}

    def view(self) -> View:
        held = {"read": self.network.read_in_flight, "done": self.network.done_in_flight}
        names = {what: self.cluster.decode.names[each] for what, each in held.items() if each}
        return {
            f"network.{what}": name for what, name in names.items() if not is_the_rigs_own(name)
        }
