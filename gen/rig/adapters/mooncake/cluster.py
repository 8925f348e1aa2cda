"""One P and one D, with Mooncake between them."""

from typing import Any

from gen.rig.adapters.mooncake.network import MooncakeNetwork
from gen.rig.adapters.mooncake.router import MooncakeRouter
from gen.rig.adapters.mooncake.windows import WINDOWS
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.monitors.leaks import find_ids
from gen.rig.prefill_decode import PrefillDecode


class Mooncake(PrefillDecode):
    network: MooncakeNetwork
    router: MooncakeRouter
    windows = WINDOWS

    def open_network(self) -> MooncakeNetwork:
        return MooncakeNetwork(self)

    @step
    def start(  # type: ignore[override]
        self,
        *,
        prefill_blocks: int = 1,
        decode_blocks: int = 1,
        chunks: int = 1,
        failure_policy: str = "fail",
    ) -> None:
        super().start(
            prefill_blocks=prefill_blocks,
            decode_blocks=decode_blocks,
            chunks=chunks,
            failure_policy=failure_policy,
        )
        self.callback(self._shut_down)
        port = self.network.bootstrap_port
        self.router = MooncakeRouter(self.prefill, self.decode, self.router.shape, port)

    def tick(self) -> None:
        super().tick()
        self.network.loops.run_until_quiet()

    def is_holding_up(self) -> bool:
        return bool(self.router.unsent) or super().is_holding_up()

    def release_everything(self) -> None:
        for name in self.router.unsent:
            self.router.submit(name)
        super().release_everything()

    def view(self) -> View:
        lists = {
            "network.pulls": self.network.pulls,
            "network.writes": self.network.writes,
            "prefill.transfers": sorted(self._transfers_in(self.prefill.worker.connector)),
        }
        shown = {key: [n for n in names if not is_the_rigs_own(n)] for key, names in lists.items()}
        return super().view() | {key: names for key, names in shown.items() if names}

    def peer_leaks(self) -> list[tuple[str, str]]:
        """The common monitor looks for request ids, which a placeholder does not have."""
        return [
            (f"{engine.name} {half}", f"{path} still names the transfer of {name}")
            for engine in self._judged()
            for half, part in (("scheduler", engine.core.scheduler), ("worker", engine.worker))
            for name, path in sorted(self._transfers_in(part.connector).items())
        ]

    def _transfers_in(self, connector: object) -> dict[str, str]:
        names = {transfer: name for name, transfer in self.router.transfer_ids.items()}
        return {names[each]: path for each, path in find_ids(connector, names).items()}

    def _shut_down(self) -> None:
        """The worker half shuts down only when it is collected, and then waits for its sockets."""
        self.network.loops.cancel_tasks()
        for engine in self.engines:
            worker: Any = engine.worker.connector.connector_worker
            with engine.worker.as_this_process():
                worker.shutdown()
            worker.shutdown = lambda: None
        self.network.loops.close()
