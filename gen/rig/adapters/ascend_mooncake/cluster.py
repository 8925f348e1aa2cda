"""One P and one D, with Mooncake between them."""

from dataclasses import replace

from gen.rig.adapters.ascend_mooncake.network import MooncakeNetwork
from gen.rig.adapters.ascend_mooncake.windows import WINDOWS
from gen.rig.adapters.ascend_mooncake.worker import AscendWorker
from gen.rig.engine import Engine
from gen.rig.journal import View, is_the_rigs_own
from gen.rig.prefill_decode import PrefillDecode
from gen.rig.vllm.engine_core import EngineSettings


class AscendMooncake(PrefillDecode):
    network: MooncakeNetwork
    windows = WINDOWS

    def open_network(self) -> MooncakeNetwork:
        return MooncakeNetwork(self)

    def view(self) -> View:
        held = {"read": self.network.read_in_flight, "done": self.network.done_in_flight}
        names = {f"network.{what}": self.decode.names[each] for what, each in held.items() if each}
        return super().view() | {k: name for k, name in names.items() if not is_the_rigs_own(name)}

    def start_engine(self, name: str, settings: EngineSettings) -> Engine:
        # D's "done" names the request by D's own id.
        ours = replace(settings, shares_request_ids=True, worker=AscendWorker)
        engine = self.add_engine(name, ours)
        engine.worker.clock = self.clock
        return engine
