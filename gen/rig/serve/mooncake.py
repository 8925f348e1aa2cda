"""The rig's Mooncake network, around the loops, sockets and writes in the servers' workers."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar, cast

from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.adapters.mooncake.network import MooncakeNetwork
from gen.rig.adapters.mooncake.transport import Mooncake, MooncakeSettler
from gen.rig.serve.cluster import ServedSettler, ServedTransport
from gen.rig.serve.engine import ServedEngine
from gen.rig.serve.server import Process, Server


class _Loops(Loops):
    server: Server

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        """The loops' threads tell what they do only while the test listens."""
        self.server.wait(condition, what)


class _Network(MooncakeNetwork):
    loops: _Loops

    def connect(self, server: Server) -> None:
        def install(_: Process, stand_in: Any, new_transfers: Any) -> None:
            stand_in(self.loops, self._channel, self._cluster.faults)
            transfers = new_transfers(self._strike, self._on_submit, self._end)
            if server.name == "prefill":
                self._transfers = transfers

        server.handlers |= {"mooncake": install, "written": self._observe_write}
        self.loops.server = server

    def attach(self, worker_halves: list[Any]) -> None:
        workers = [each.connector_worker for each in worker_halves]
        self._workers += zip(self._cluster.engines[-1].workers, workers, strict=True)

    def _new_loops(self) -> Loops:
        return _Loops()

    def _install(self, stack: contextlib.ExitStack, names: list[str]) -> None:
        """Each server does that for itself."""

    def _observe_write(
        self, _: Process, sources: list[int], targets: list[int], sizes: list[int]
    ) -> None:
        prefill, decode = cast(list[ServedEngine], self._cluster.engines)
        read = prefill.worker.blocks_in(sources, sizes)
        for source, target in zip(read, decode.worker.blocks_in(targets, sizes), strict=True):
            if not (owners := decode.contents.owners(target)):
                decode.contents.report("NoUseAfterFree", "a transfer wrote into a free block")
            for owner in owners:
                decode.contents.observe_source(owner, prefill.contents, [source])


class _Settler(MooncakeSettler, ServedSettler):
    pass


class ServedMooncake(ServedTransport, Mooncake):
    network: _Network
    network_class = _Network
    settler: ClassVar[Any] = _Settler
    stand_ins: ClassVar[list[str]] = [
        "gen.rig.serve.inside.without_cuda:install",
        "gen.rig.serve.inside.mooncake:install",
    ]

    def variables(self, name: str) -> dict[str, str]:
        return {
            "VLLM_MOONCAKE_BOOTSTRAP_PORT": str(self.network.bootstrap_port),
            "VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT": str(self.network.timeout_seconds),
        }

    def connect(self, server: Server) -> None:
        self.network.connect(server)
