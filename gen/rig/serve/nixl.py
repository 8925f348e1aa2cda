"""The rig's NIXL network, around the agents in the servers' workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, cast

from gen.rig.adapters.nixl_pull.agent import Agent, Read
from gen.rig.adapters.nixl_pull.network import HandshakePool, NixlNetwork
from gen.rig.adapters.nixl_pull.transport import Nixl, NixlPull
from gen.rig.adapters.nixl_push.network import PushNetwork
from gen.rig.adapters.nixl_push.transport import NixlPush
from gen.rig.engine import Engine
from gen.rig.serve.cluster import ServedSettler, ServedTransport
from gen.rig.serve.engine import ServedEngine
from gen.rig.serve.server import Process, Server


class _Network(NixlNetwork):
    def connect(self, server: Server) -> None:
        """An agent lasts as long as its server."""
        by_process: dict[Process, Agent] = server.kept.setdefault("agents", {})
        ranks = next((each.engine for each in by_process.values()), [])

        def new_agent(process: Process, name: str, real: Any) -> Agent:
            self.agents[name] = by_process[process] = Agent(self, real, ranks)
            ranks[:] = [by_process[each] for each in sorted(by_process, key=lambda p: p.rank)]
            return self.agents[name]

        def handshake(process: Process, future: Any, function: Any, args: Any) -> None:
            HandshakePool(self, by_process[process]).hold(future, function, args)

        server.handlers |= {"agent": new_agent, "handshake": handshake}
        for agent in ranks:
            self.agents[agent.real.name], agent.network = agent, self

    def attach(self, engine: Engine) -> None:
        server = cast(ServedEngine, engine).server
        self.newest_engine = next(iter(server.kept["agents"].values())).engine
        self._newest_port = server.side_channel_port
        super().attach(engine)

    def _stand_in(self, package: str, worker: Any, is_package: bool) -> None:
        """Each server does that for itself."""

    def _close(self) -> None:
        pass


class _Writer:
    """A worker's writer thread, which is held wherever it would wait."""

    def __init__(self, server: Server, process: Process) -> None:
        self._server, self._process, self._is_killed = server, process, False
        self._gate = server.take("writer", of=process)

    def run(self) -> None:
        if not self._is_killed:
            self._gate.open()
            self._gate = self._server.take("writer", of=self._process)

    def kill(self) -> None:
        self._is_killed = True


class _PushNetwork(_Network, PushNetwork):
    def _claim_writers(self, engine: Engine) -> list[Any]:
        server = cast(ServedEngine, engine).server
        return [
            _Writer(server, each) for each in sorted(server.kept["agents"], key=lambda p: p.rank)
        ]


class _Nixl(ServedTransport, Nixl):
    settler: ClassVar[Any] = ServedSettler
    stand_ins: ClassVar[list[str]] = ["gen.rig.serve.inside.nixl:install"]

    def connect(self, server: Server) -> None:
        cast(_Network, self.network).connect(server)

    def on_load(self, read: Read, part: slice) -> None:
        super().on_load(read, part)
        origin = read.agent if read.target is read.source else read.source
        if read.request:
            ours, theirs = (cast(ServedEngine, each.owner) for each in (read.target, origin))
            request_id, blocks = ours.request_id(read.request), read.blocks_of(origin, part)
            ours.contents.observe_source(request_id, theirs.contents, blocks)


class ServedPull(_Nixl, NixlPull):
    network_class: Callable[..., Any] = _Network
    can_share = True


class ServedPush(_Nixl, NixlPush):
    network_class: Callable[..., Any] = _PushNetwork
