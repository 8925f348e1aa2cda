"""Mooncake's network: real sockets and the real transfer engine.

Pulls, writes and acks are held back. Nothing is made up but the status of a failed write. A step
returns once both event loops have stopped again.
"""

import contextlib
import importlib
import os
from collections.abc import Iterable
from typing import Any
from unittest import mock

from gen.rig import environment, model
from gen.rig.adapters.mooncake import bootstrap
from gen.rig.adapters.mooncake.loops import Loops
from gen.rig.adapters.mooncake.side_channel import Connection, HeldMessage, SideChannel
from gen.rig.adapters.mooncake.transfer import Transfers, Write
from gen.rig.cluster import Cluster
from gen.rig.errors import RigError, check_choice
from gen.rig.isolation import require_only_loopback
from gen.rig.journal import step
from gen.rig.router import REJECTED
from gen.rig.vllm.internals import rebind

_MODULE = "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.mooncake_connector"


class MooncakeNetwork:
    name = "network"
    timeout_seconds = 480
    lease_seconds = timeout_seconds + 1  # A hold runs out only once it is older than the timeout.

    def __init__(self, cluster: Cluster, is_layerwise: bool, num_workers: int | None) -> None:
        require_only_loopback()
        self.is_layerwise = is_layerwise
        self._sender_tasks = 2 * (num_workers or 10)  # as MooncakeConnectorWorker has it
        self._delivered: list[list[str]] = []  # the messages that P has got
        self.journal, self._cluster = cluster.journal, cluster
        self.bootstrap_port = environment.free_port()
        # What has happened, for the windows.
        self.delivered_at: dict[str, float] = {}
        self.has_failed_write = self.has_unawaited_write = self.has_release_beside_pull = False
        self.has_duplicate_beside_another = self.has_rejection_after_transfer = False
        self.has_overtaken_pull = False
        self.refused: set[str] = set()
        self._confirmed: set[str] = set()
        self.loops = Loops(cluster.clock)
        self._channel = SideChannel(
            self.loops, self._on_pull, self._on_answer, holds_answers=is_layerwise
        )
        self._install(cluster)

    def _install(self, stack: contextlib.ExitStack) -> None:
        settings = {
            "VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT": str(self.timeout_seconds),
            "VLLM_MOONCAKE_BOOTSTRAP_PORT": str(self.bootstrap_port),
        }
        stack.enter_context(mock.patch.dict(os.environ, settings))
        module = importlib.import_module(_MODULE)
        if self.is_layerwise and not hasattr(module, "MooncakeLayerwiseRequestHandler"):
            raise RigError("this release's MooncakeConnector has no layerwise mode")
        rebind(stack, _MODULE, "time", self._cluster.clock)
        rebind(stack, _MODULE, "asyncio", self.loops)
        bootstrap.install(stack, module, self.loops)
        self._channel.install(stack, module)
        self._transfers = Transfers(stack, module, self._on_submit, self._end)

    @property
    def pulls(self) -> list[str]:
        """The requests whose pull P has yet to get."""
        return self._names(self._channel.held_pulls)

    @property
    def acks(self) -> list[str]:
        """The requests whose ack P has sent, and D has yet to get."""
        return self._names(m for c in self._channel.connections.values() for m in c.held_answers)

    @property
    def writes(self) -> list[str]:
        """The requests whose blocks on P are about to be written to D, in request mode."""
        writes = [] if self.is_layerwise else self._transfers.writes
        return sorted(name for write in writes for name in self._sources(write))

    @property
    def layers(self) -> list[str]:
        """In layerwise mode, each request and layer that is about to be written to D."""
        return sorted(
            f"{name} {layer}"
            for write in (self._transfers.writes if self.is_layerwise else [])
            for layer in range(model.LAYERS)
            for name in self._sources(write, layer)
        )

    @property
    def unanswered(self) -> set[str]:
        """The requests whose pull P has got, and has yet to answer."""
        return self.delivered_at.keys() - self._confirmed - self.refused

    @property
    def held_up(self) -> set[str]:
        """A write counts, since both sides put a deadline on it. Its whole message waits for it."""
        routes = self._cluster.router.routes
        names = {name for write in self._transfers.writes for name in self._sources(write)}
        transfers = {routes[name].source for name in names & routes.keys()}
        for message in self._open_messages[: self._sender_tasks]:
            if any(routes[name].source in transfers for name in message & routes.keys()):
                names |= message
        return {name.removesuffix(REJECTED) for name in [*names, *self.pulls, *self.acks]}

    def queued_behind(self, others: set[str]) -> set[str]:
        """The requests whose pulls wait for a sender task, while one of the others' has one."""
        messages = [{name.removesuffix(REJECTED) for name in each} for each in self._open_messages]
        if all(map(others.isdisjoint, messages[: self._sender_tasks])):
            return set()
        return set().union(*messages[self._sender_tasks :])

    @property
    def _open_messages(self) -> list[set[str]]:
        """What is unanswered of each that has a sender task or waits for one, oldest first."""
        messages = [] if self.is_layerwise else self._delivered
        return list(filter(None, map(self.unanswered.intersection, messages)))

    @step
    def deliver_pulls(self) -> None:
        """Let P get the pulls that D has sent, oldest first. Each waits for a free sender task."""
        while self._channel.held_pulls:
            names = self._names(self._channel.held_pulls[:1])
            self.delivered_at |= dict.fromkeys(names, self._cluster.clock.now)
            self._delivered.append(names)
            self._note_rejections(names)
            self._channel.deliver_pull()

    @step
    def move_bytes(self, request: str, layer: int | None = None) -> None:
        """Let the request's oldest write happen, or the one that has this layer."""
        for write in self._writes_of(request, layer):
            self._end(write)

    @step
    def fail_transfer(self, request: str, layer: int | None = None) -> None:
        """Make the write that `move_bytes` would choose return an error, and move nothing."""
        for write in self._writes_of(request, layer):
            self.has_failed_write = True
            self.journal.record_fault(self._sources(write))
            self._end(write, fails=True)

    @step
    def deliver_acks(self) -> None:
        """Let D get the acks that P has sent. In request mode an answer does not wait for this."""
        self._channel.deliver_answers()

    @step
    def lose_connection(self, request: str) -> None:
        """Break the connection of the request's pull. The acks on their way are lost with it."""
        for identity, connection in list(self._channel.connections.items()):
            if request in (names := self._names([connection])):
                self.journal.record_fault(names)
                self._channel.disconnect(identity)

    def release_everything(self) -> None:
        self.deliver_pulls()
        while self._transfers.writes:
            self._end(self._transfers.writes[0])
        self.deliver_acks()

    def _note_rejections(self, names: list[str]) -> None:
        """For the windows, just before P gets the message with these pulls."""
        rejected = {name.removesuffix(REJECTED) for name in names if name.endswith(REJECTED)}
        self.has_rejection_after_transfer |= bool(rejected & self._confirmed)
        is_duplicate = bool(rejected.difference(names) & self.unanswered)
        self.has_duplicate_beside_another |= is_duplicate and len(rejected) < len(names)

    def _end(self, write: Write, fails: bool = False) -> None:
        self._cluster.decode.check_blocks()  # The scheduler may just have given the block away.
        awaited = self._names(self._channel.connections.values())
        self.has_unawaited_write |= not self._sources(write).issubset(awaited)
        self._transfers.end(write, fails)
        self.loops.run_until_quiet()
        self._cluster.decode.check_blocks()

    def _writes_of(self, request: str, layer: int | None) -> list[Write]:
        check_choice("layer", layer, None, *range(model.LAYERS))
        return [w for w in self._transfers.writes if request in self._sources(w, layer)][:1]

    def _sources(self, write: Write, layer: int | None = None) -> set[str]:
        return set().union(*write.sources) if layer is None else write.sources[layer]

    def _on_submit(self, write: Write) -> None:
        """P may free the blocks before the write happens."""
        prefill = self._cluster.prefill
        write.sources = [
            {
                prefill.names[owner]
                for block, owner in prefill.block_owners.items()
                if write.reads(prefill.worker.cache, layer, block)
            }
            for layer in range(model.LAYERS)
        ]

    def _names(self, messages: Iterable[HeldMessage | Connection]) -> list[str]:
        names = self._cluster.decode.names
        return sorted(names[each] for message in messages for each in message.request_ids)

    # On the loops' threads, while the test's thread waits for them.

    def _on_pull(self, pull: dict[str, Any]) -> None:
        kinds = set()
        for request_id, (_, blocks) in pull["req_blocks"].items():
            name = self._cluster.decode.names[request_id]
            self.journal.signal(f"decode sends {'pull' if any(blocks) else 'release'} {name}")
            if not name.endswith(REJECTED):
                kinds.add(any(blocks))
        self.has_release_beside_pull |= len(kinds) > 1

    def _on_answer(self, answer: dict[str, Any]) -> None:
        names = self._cluster.decode.names
        for request_id in answer.get("ok_reqs", ()):
            self._confirmed.add(name := names[request_id])
            if name.endswith(REJECTED):
                is_open = name.removesuffix(REJECTED) in self.unanswered.difference(self.writes)
                self.has_overtaken_pull |= is_open
            self.journal.signal(f"prefill confirms {names[request_id]}")
        for request_id in answer.get("err_reqs", ()):
            self.refused.add(names[request_id])
            self.journal.signal(f"prefill refuses {names[request_id]}")
