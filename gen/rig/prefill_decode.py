"""A cluster of one P, one D and their router. A connector's adapter supplies the network."""

import abc
import itertools
from dataclasses import replace
from typing import Any, Protocol

from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import step
from gen.rig.model import PROMPT_TOKENS
from gen.rig.router import Router, Shape
from gen.rig.vllm.engine_core import EngineSettings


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
        prefill_ranks: int = 1,
        decode_ranks: int = 1,
        async_scheduling: str = "none",
        defer_loads: bool = False,
        prefix_hit: str = "none",
        decode_tokens: int = 1,
        prefix_caching: bool = False,
        token_budget: int = EngineSettings.max_batched_tokens,
    ) -> None:
        _check_choice("prefill_ranks", prefill_ranks, 1, 2)
        _check_choice("decode_ranks", decode_ranks, 1, 2)
        _check_choice("async_scheduling", async_scheduling, "none", "prefill", "decode", "both")
        _check_choice("prefix_hit", prefix_hit, "none", "partial", "full")
        _check_choice("decode_tokens", decode_tokens, 1, 2)
        if defer_loads and async_scheduling not in ("decode", "both"):
            raise RigError("defer_loads needs async scheduling on D")
        prefill_blocks *= 2 if prefix_hit == "partial" else 1
        decode_blocks += prefix_hit != "none"
        if chunks > 1 and max(prefill_blocks, decode_blocks, decode_tokens) > 1:
            raise RigError("chunks come from the token budget, so they need pools of one block")
        self.network, self._failure_policy = self.open_network(), failure_policy
        common = EngineSettings({}, prefill_blocks, chunks, max_batched_tokens=token_budget)
        self._prefill_settings = replace(
            common,
            ranks=prefill_ranks,
            is_async=async_scheduling in ("prefill", "both"),
            caches_prefixes=prefix_caching,
        )
        decode_settings = replace(
            common,
            blocks=decode_blocks,
            ranks=decode_ranks,
            is_async=async_scheduling in ("decode", "both"),
            defers_loads=defer_loads,
            caches_prefixes=prefix_caching or prefix_hit != "none",
        )
        self.prefill = self._start("prefill", "kv_producer", self._prefill_settings)
        self.decode = self._start("decode", "kv_consumer", decode_settings)
        own_tokens = self.prefill.worker.block_size if decode_tokens > 1 else PROMPT_TOKENS
        is_full = prefix_hit == "full"
        shape = Shape(
            int(prefix_hit != "none"), 0 if is_full else own_tokens, decode_tokens, is_full
        )
        self.router = Router(self.prefill, self.decode, shape)

    @step
    def warm_up(self) -> None:
        """Serve one request, long ago, so that D has met P and has cached any shared prefix."""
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
        name = f"extra{next(self._serial)}"
        if not self.prefill.is_killed:
            self.router.submit(name)
            return
        spare = self._start(name, "kv_producer", self._prefill_settings)  # D has other peers.
        router = Router(spare, self.decode, self.router.shape)
        router.submit(name)
        self.run_to_rest()
        router.hand_off(name)

    def check_world(self) -> None:
        if not self.prefill.is_killed and (stranded := self.router.stranded):
            detail = f"{', '.join(stranded)} never gets kv_transfer_params to take to D"
            self.journal.report("RequestEnds", "prefill scheduler", detail)

    def _start(self, name: str, role: str, settings: EngineSettings) -> Engine:
        transfer = self.network.kv_transfer_config(role, self._failure_policy)
        return self.start_engine(name, replace(settings, kv_transfer_config=transfer))


def _check_choice(setting: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise RigError(f"{setting} is one of {', '.join(map(repr, choices))}, not {value!r}")
