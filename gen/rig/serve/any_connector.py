"""The contract's steps on servers, for a connector whose transfers and clock run freely."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, ClassVar

from gen.rig import environment, factory, isolation
from gen.rig.cluster import Cluster
from gen.rig.contract.adapter import Adapter
from gen.rig.contract.settling import ThreadedSettler
from gen.rig.contract.target import Target
from gen.rig.contract.transport import AnyConnector
from gen.rig.engine import Engine
from gen.rig.serve.cluster import ServedTransport
from gen.rig.settling import Settler
from gen.rig.setup import Routing, Setup
from gen.rig.vllm.engine_core import EngineSettings

_NO_ADAPTER = f"{Adapter.__module__}:{Adapter.__name__}"
_BOOTSTRAPPED = {"MooncakeConnector", "MooncakePullConnector"}
_BUSY_STEPS = 40
_BUSY_BLOCKS = 5  # for the traffic of every batch in flight, beside a request that waits


def _is_parallel(settings: EngineSettings) -> bool:
    return settings.ranks * settings.stages > 1


class _Settler(ThreadedSettler):
    _busy_steps = 0

    def _round(self) -> None:
        """The runner sends a report on another path in a step that has tokens, on each stage."""
        for engine in self.cluster.engines:
            is_owed = engine.held - self._transport.abandoned or engine.with_status("loading")
            if is_owed and _is_parallel(engine.settings) and self._busy_steps < _BUSY_STEPS:
                self._busy_steps += 1
                engine.submit_other_traffic(min(1, engine.free_blocks))
        super()._round()

    def judge_leaks(self, ids: dict[Engine, list[str]]) -> None:
        """Only the rig can tell a table that grows from one that has a bound or a timeout."""


class ServedConnector(ServedTransport, AnyConnector):
    settler: ClassVar[type[Settler]] = _Settler  # type: ignore[assignment]
    stand_ins: ClassVar[list[str]] = ["gen.rig.serve.inside.without_cuda:install"]

    def __init__(self, cluster: Cluster, target: Target) -> None:
        super().__init__(cluster, replace(target, adapter=_NO_ADAPTER))
        self._entries = list(factory.entries_of(target.config))
        self._bootstrap_port = environment.free_port()

    @property
    def landed(self) -> int:
        """The loads of the requests that have been answered, and so judged."""
        answered = (
            (e, key, answer) for e in self.cluster.engines for key, answer in e.answers.items()
        )
        return sum(e.calls[key].loads for e, key, each in answered if each.new_token_ids)

    def deploy(self, **settings: Any) -> Setup:
        if any(each.loopback_only for each in self._entries):
            isolation.require_only_loopback()
        setup = super().deploy(**settings)
        engines = {
            name: replace(each, caches_prefixes=True, zeroes_blocks=False)
            for name, each in setup.engines.items()
        }
        if len(engines) > 1 and _BOOTSTRAPPED & {each.name for each in self._entries}:
            setup = replace(setup, routing=Routing(self._prefill_address, waits=lambda: True))
        return replace(setup, engines=engines)

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        config = settings.kv_transfer_config | copy.deepcopy(self.target.config)
        if config["kv_role"] != "kv_both":
            config["kv_role"] = settings.kv_transfer_config["kv_role"]
        if config.get("engine_id"):
            config["engine_id"] += f"-{name}"
        blocks = settings.blocks + _BUSY_BLOCKS * _is_parallel(settings)
        return replace(settings, kv_transfer_config=config, blocks=blocks)

    def variables(self, name: str) -> dict[str, str]:
        port = environment.free_port() if name == "decode" else self._bootstrap_port
        return {"VLLM_MOONCAKE_BOOTSTRAP_PORT": str(port)}

    def attach(self, engine: Engine) -> None:
        pass

    def overwrite_free_blocks(self) -> None:
        super().overwrite_free_blocks()
        self.cluster.engines[0].evict_prefix_cache()

    def _prefill_address(self, _: str) -> dict[str, Any]:
        config = self.cluster.prefill.core.vllm_config.kv_transfer_config
        return {
            "remote_bootstrap_addr": f"http://{environment.LOOPBACK}:{self._bootstrap_port}",
            "remote_engine_id": config.engine_id,
        }
