"""A cluster of one P, one D and their router. A connector's adapter supplies the network."""

import abc
import itertools
from typing import Any, Protocol

from gen.rig.adapters.vllm_core import EngineSettings
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import step
from gen.rig.router import Router


class Network(Protocol):
    @property
    def lease_seconds(self) -> float: ...

    @property
    def is_holding_up(self) -> bool: ...

    def kv_transfer_config(self, role: str, failure_policy: str) -> dict[str, Any]:
        """For the next engine to be built."""

    def release_everything(self) -> None: ...


class PrefillDecode(Cluster):
    network: Network

    def __init__(self) -> None:
        super().__init__()
        self._serial = itertools.count(1)

    @abc.abstractmethod
    def open_network(self) -> Network: ...

    def start_engine(self, name: str, settings: EngineSettings) -> Engine:
        """The place for an adapter to change an engine's settings."""
        return self.add_engine(name, settings)

    @step
    def start(
        self,
        *,
        prefill_blocks: int = 1,
        decode_blocks: int = 1,
        chunks: int = 1,
        failure_policy: str = "fail",
    ) -> None:
        if chunks > 1 and max(prefill_blocks, decode_blocks) > 1:
            raise RigError("chunks come from the token budget, so they need pools of one block")
        self.network = self.open_network()

        def settings(role: str, blocks: int) -> EngineSettings:
            transfer = self.network.kv_transfer_config(role, failure_policy)
            return EngineSettings(transfer, blocks, chunks)

        self.prefill = self.start_engine("prefill", settings("kv_producer", prefill_blocks))
        self.decode = self.start_engine("decode", settings("kv_consumer", decode_blocks))
        self.router = Router(self.prefill, self.decode)

    @step
    def warm_up(self) -> None:
        """Serve one request, long ago, so that D has met P."""
        self.submit_another_request()
        self.run_to_rest()
        self.wait_out_leases(1)

    @property
    def lease_seconds(self) -> float:
        return self.network.lease_seconds

    def is_holding_up(self) -> bool:
        return bool(self.router.in_hand) or self.network.is_holding_up

    def release_everything(self) -> None:
        for name in self.router.in_hand:
            self.router.hand_off(name)
        self.network.release_everything()

    def submit_another_request(self) -> None:
        self.router.submit(f"extra{next(self._serial)}")

    def check_world(self) -> None:
        if stranded := self.router.stranded:
            detail = f"{', '.join(stranded)} never gets kv_transfer_params to take to D"
            self.journal.report("RequestEnds", "prefill scheduler", detail)
