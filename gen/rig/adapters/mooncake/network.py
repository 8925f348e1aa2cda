"""Mooncake's network: real sockets and the real transfer engine. Pulls and writes are held back.

Nothing is made up but a failed write. A step returns once both event loops have stopped again.
"""

import contextlib
import importlib
import os
from typing import Any
from unittest import mock

from gen.rig import environment
from gen.rig.adapters.mooncake import bootstrap
from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.adapters.mooncake.side_channel import SideChannel
from gen.rig.adapters.mooncake.transfer import Transfers, Write
from gen.rig.cluster import Cluster
from gen.rig.isolation import require_only_loopback
from gen.rig.journal import is_the_rigs_own, step
from gen.rig.vllm.internals import rebind

_MODULE = "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.mooncake_connector"


class MooncakeNetwork:
    name = "network"
    timeout_seconds = 480
    receive_timeout_seconds = timeout_seconds + 60
    lease_seconds = timeout_seconds + 1  # A hold runs out only once it is older than the timeout.

    def __init__(self, cluster: Cluster) -> None:
        require_only_loopback()
        self.journal, self._cluster = cluster.journal, cluster
        self.bootstrap_port = environment.free_port()
        # What has happened, by the request's name.
        self.pulled_at: dict[str, float] = {}
        self.delivered_at: dict[str, float] = {}
        self.written_at: dict[str, float] = {}
        self.refused: set[str] = set()
        self.loops = Loops(cluster.clock)
        self._channel = SideChannel(self.loops, self._on_pull, self._on_answer)
        self._install(cluster)

    def _install(self, stack: contextlib.ExitStack) -> None:
        settings = {
            "VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT": str(self.timeout_seconds),
            "VLLM_MOONCAKE_BOOTSTRAP_PORT": str(self.bootstrap_port),
        }
        stack.enter_context(mock.patch.dict(os.environ, settings))
        module = importlib.import_module(_MODULE)
        rebind(stack, _MODULE, "time", self._cluster.clock)
        rebind(stack, _MODULE, "asyncio", self.loops)
        bootstrap.install(stack, module, self.loops)
        self._channel.install(stack, module)
        self._transfers = Transfers(stack, module)

    @property
    def pulls(self) -> list[str]:
        """Those that no sender task has taken."""
        names = self._cluster.decode.names
        return sorted(names[each] for pull in self._channel.held for each in pull.request_ids)

    @property
    def writes(self) -> list[str]:
        """The requests whose blocks on P are about to be written to D."""
        return sorted(name for write in self._transfers.writes for name in self._sources(write))

    @property
    def is_holding_up(self) -> bool:
        """A write counts, since both sides put a deadline on it."""
        return bool(self._channel.held or self._transfers.writes)

    @step
    def deliver_pulls(self) -> None:
        """Let P's sender tasks take the pulls that D has sent, oldest first."""
        self.delivered_at |= dict.fromkeys(self.pulls, self._cluster.clock.now)
        while self._channel.held:
            self._channel.held.pop(0).deliver()
            self.loops.run_until_quiet()

    @step
    def move_bytes(self, request: str) -> None:
        """Let the write of the request's blocks happen, with all that share it, and P answer."""
        for write in self._writes_of(request):
            self._end(write)

    @step
    def fail_transfer(self, request: str) -> None:
        for write in self._writes_of(request):
            self.journal.has_fault = True
            self._end(write, fails=True)

    def release_everything(self) -> None:
        self.deliver_pulls()
        while self._transfers.writes:
            self._end(self._transfers.writes[0])

    def _end(self, write: Write, fails: bool = False) -> None:
        self._cluster.decode.check_blocks()  # The scheduler may just have given the block away.
        self.written_at |= dict.fromkeys(self._sources(write), self._cluster.clock.now)
        self._transfers.end(write, fails)
        self.loops.run_until_quiet()
        self._cluster.decode.check_blocks()

    def _writes_of(self, request: str) -> list[Write]:
        return [write for write in self._transfers.writes if request in self._sources(write)][:1]

    def _sources(self, write: Write) -> set[str]:
        prefill = self._cluster.prefill
        layer = prefill.worker.cache.tensors[0]
        return {
            prefill.names[owner]
            for block, owner in prefill.block_owners.items()
            if any(layer[block].data_ptr() in span for span in write.sources)
        }

    # On the loops' threads, while the test's thread waits for them.

    def _on_pull(self, pull: dict[str, Any]) -> None:
        for request_id, (_, blocks) in pull["req_blocks"].items():
            name = self._cluster.decode.names[request_id]
            self.pulled_at[name] = self._cluster.clock.now
            self._signal("decode sends pull" if any(blocks) else "decode sends release", name)

    def _on_answer(self, answer: dict[str, Any]) -> None:
        names = self._cluster.decode.names
        for request_id in answer.get("ok_reqs", ()):
            self._signal("prefill confirms", names[request_id])
        for request_id in answer.get("err_reqs", ()):
            self.refused.add(names[request_id])
            self._signal("prefill refuses", names[request_id])

    def _signal(self, event: str, name: str) -> None:
        if not is_the_rigs_own(name):
            self.journal.signal(f"{event} {name}")
