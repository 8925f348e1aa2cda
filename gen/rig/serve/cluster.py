"""A cluster whose engines are real servers."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, ClassVar, cast

from gen.rig import environment, factory
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import NotExercised
from gen.rig.journal import step
from gen.rig.monitors import tables
from gen.rig.serve.engine import Gated, ServedEngine
from gen.rig.serve.fleet import Fleet
from gen.rig.serve.server import Server
from gen.rig.settling import Settler
from gen.rig.transport import Transport
from gen.rig.vllm.engine_core import EngineSettings
from gen.run import requirements


class ServedSettler(Settler):
    def _judge_tables(self, ids: dict[Engine, list[str]]) -> None:
        """To measure a table takes a thousand requests. The rig has, in the same test."""
        for component, request_id, place in tables.entries(ids):
            if not tables.is_bounded.get(place.key):
                detail = f"{place.path} still names {request_id}"
                self.journal.report("CleanAtRest", component, detail)


class ServedTransport(Transport):
    """What a transport adds to drive servers."""

    settler: ClassVar[type[Settler]] = ServedSettler
    stand_ins: ClassVar[list[str]] = []  # the functions that each server calls first
    # Whether servers that have ended a test cleanly are as new ones are after `warm_up`.
    can_share: ClassVar[bool] = False

    def variables(self, name: str) -> dict[str, str]:
        """What this engine's server has in its environment."""
        return {}

    def connect(self, server: Server) -> None:
        """Give it handlers for its questions. It may be starting, or have served another test."""


class ServedCluster(Cluster):
    """`warms_up` says that the test's next step after `start` is `warm_up`.

    `ranks` multiplies each engine's, and `stages` are the first engine's: NIXL has none on D.
    """

    transport: ServedTransport

    def __init__(
        self,
        transport: type[ServedTransport],
        fleet: Fleet,
        *arguments: Any,
        warms_up: bool = False,
        ranks: int = 1,
        stages: int = 1,
    ) -> None:
        self.servers: list[Server] = []
        self._fleet, self._warms_up, self._ranks, self._stages = fleet, warms_up, ranks, stages
        self._suits: object = None
        self._is_clean = False
        super().__init__(transport, *arguments)
        self.callback(self._keep_or_close)

    @step
    def settle(self) -> None:
        __tracebackhide__ = True
        super().settle()
        self._is_clean = not (self.journal.has_fault or self.journal.reports)

    def add_engine(self, name: str, settings: EngineSettings) -> Engine:
        return self._add_engines({name: settings})[0]

    def _stand_in(self) -> None:
        if self.deployment or self.connector_class:
            raise NotExercised("its model, or its connector's class, exists only in the rig")

    def _add_engines(self, engines: dict[str, EngineSettings]) -> list[Engine]:
        first = next(iter(engines))
        engines = engines | {first: replace(engines[first], stages=self._stages)}
        engines = {name: self._configured(name, each) for name, each in engines.items()}
        for settings in engines.values() if environment.device() == "cuda" else ():
            _check_for_gpu(settings)
        self._suits = None if self.engines else (type(self.transport), copy.deepcopy(engines))
        if gated := self._fleet.take_kept(self._suits if self._warms_up else None):
            self.clock.now = gated[0].server.clock.now
            servers = [each.server for each in gated]
        else:
            servers = [self._launch(name, settings) for name, settings in engines.items()]
        self.servers += servers
        for server in servers:
            server.clock = self.clock
            self.transport.connect(server)
        gated = gated or list(map(Gated, servers, engines.values()))
        return [
            self._attach(ServedEngine(name, settings, self.clock, self.journal, each, self._fleet))
            for (name, settings), each in zip(engines.items(), gated, strict=True)
        ]

    def _configured(self, name: str, settings: EngineSettings) -> EngineSettings:
        if settings.zeroes_blocks or settings.draft_tokens:
            raise NotExercised("the servers' model has no drafter, and its blocks are not zeroed")
        return self.transport.configure(name, replace(settings, ranks=settings.ranks * self._ranks))

    def _launch(self, name: str, settings: EngineSettings) -> Server:
        if self.servers or name == "decode" or "kv_port" not in settings.kv_transfer_config:
            settings = settings.with_config(kv_port=environment.free_port())  # The user's is P's.
        # vLLM refuses a request that is longer than its pool. `Gated` takes the block away again.
        tokens = len(self.setup.shape.prompt(name)) + self.setup.shape.decode_tokens
        if any(tokens > each.blocks * each.block_size for each in self.setup.engines.values()):
            settings = replace(settings, blocks=settings.blocks + 1)
        variables, stand_ins = self.transport.variables(name), self.transport.stand_ins
        return self._fleet.start(name, settings, variables, stand_ins)

    def _keep_or_close(self) -> None:
        engines = cast(list[ServedEngine], self.engines)
        is_idle = self._is_clean and not any(each.is_busy or each.known for each in engines)
        if is_idle and self._suits and self.transport.can_share:
            for engine in engines:
                engine.erase_free_blocks()  # Else the next test's load could do nothing, and pass.
            self._fleet.keep(self._suits, [each.gated for each in engines])
        else:
            for server in self.servers:
                server.close()


def _check_for_gpu(settings: EngineSettings) -> None:
    lack = requirements.what_is_missing(factory.entries_of(settings.kv_transfer_config))
    if why := lack or environment.lack_of_gpus(settings.ranks * settings.stages):
        raise NotExercised(why)
