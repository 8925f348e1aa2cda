"""Mooncake's network: real sockets and the real transfer engine.

Pulls, writes and acks are held back. With MooncakePullConnector a write is D's read. Nothing is
made up but faults. A step returns once the event loops have stopped again.
"""

import contextlib
import importlib
import os
from collections.abc import Collection, Iterable
from types import SimpleNamespace
from typing import Any
from unittest import mock

from gen.rig import environment, model
from gen.rig.adapters.mooncake import bootstrap, sockets
from gen.rig.adapters.mooncake.loops import Asyncio, Loops
from gen.rig.adapters.mooncake.side_channel import Connection, HeldMessage, SideChannel
from gen.rig.adapters.mooncake.transfer import Transfers, Write
from gen.rig.clock import Clock
from gen.rig.cluster import Cluster
from gen.rig.errors import NotExercised, RigError, check_choice
from gen.rig.factory.mooncake import OPTIONS, pair_refuses
from gen.rig.faults import Faults
from gen.rig.isolation import require_only_loopback
from gen.rig.journal import step
from gen.rig.router import REJECTED
from gen.rig.vllm.internals import rebind

PUSH = "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.mooncake_connector"
_PULL = "vllm.distributed.kv_transfer.kv_connector.v1.mooncake.mooncake_pull_connector"


def install(
    stack: contextlib.ExitStack,
    modules: list[Any],
    clock: Clock,
    loops: Loops,
    channel: SideChannel,
    faults: Faults,
) -> None:
    """In the connector's process. The last three may be in another."""
    for module in modules:
        rebind(stack, module.__name__, "time", clock)
        rebind(stack, module.__name__, "asyncio", Asyncio(clock, loops))
    bootstrap.install(stack, modules[0], loops, faults)
    sockets.install(stack, modules, channel)


class MooncakeNetwork:
    name = "network"
    timeout_seconds = 480
    lease_seconds = timeout_seconds + 1  # A hold runs out only once it is older than the timeout.

    def __init__(
        self,
        cluster: Cluster,
        is_layerwise: bool,
        num_workers: int | None,
        decode_reads: bool = False,
    ) -> None:
        require_only_loopback()
        self._may_refuse = bool(cluster.deployment and pair_refuses(cluster.deployment))
        self.is_layerwise, self._decode_reads = is_layerwise, decode_reads
        self._workers: list[tuple[Any, Any]] = []  # the rig's, each with the connector's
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
        self.loops = self._new_loops()
        self._channel = SideChannel(
            self.loops, self._on_pull, self._on_answer, holds_answers=is_layerwise
        )
        timeout = {"VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT": str(self.timeout_seconds)}
        cluster.enter_context(mock.patch.dict(os.environ, timeout))
        self._install(cluster, [PUSH, _PULL] if decode_reads else [PUSH])

    def _new_loops(self) -> Loops:
        return Loops()

    def _install(self, stack: contextlib.ExitStack, names: list[str]) -> None:
        modules = list(map(importlib.import_module, names))
        if self.is_layerwise and not hasattr(modules[0], "MooncakeLayerwiseRequestHandler"):
            kind = NotExercised if self._cluster.deployment else RigError
            raise kind("this release's MooncakeConnector has no layerwise mode")
        install(
            stack, modules, self._cluster.clock, self.loops, self._channel, self._cluster.faults
        )
        self._transfers = Transfers(stack, modules, self._strike, self._on_submit, self._end)

    def configure(self, extra: dict[str, Any]) -> dict[str, Any]:
        """The next engine's kv_connector_extra_config. With kv_both, D has a server too."""
        port = environment.free_port() if self._cluster.engines else self.bootstrap_port
        os.environ["VLLM_MOONCAKE_BOOTSTRAP_PORT"] = str(port)  # The cluster will take it back.
        deployment = self._cluster.deployment
        options = deployment.options if deployment else {}
        return (
            {"mooncake_protocol": "tcp"} | extra | {k: options[k] for k in OPTIONS if k in options}
        )

    def attach(self, worker_halves: list[Any]) -> None:
        """They are those of the engine that has just been built."""
        workers = [each.connector_worker for each in worker_halves]
        self._workers += zip(self._cluster.engines[-1].workers, workers, strict=True)
        self._cluster.callback(self._shut_down)
        for process, worker in self._workers:
            # A layer's write waits for this event, and with async scheduling its KV comes late.
            event = SimpleNamespace(synchronize=process.wait_for_device)
            worker._record_event = lambda event=event: event

    def prefill_address(self, _: str) -> dict[str, Any]:
        return {
            "remote_bootstrap_addr": f"http://{environment.LOOPBACK}:{self.bootstrap_port}",
            "remote_engine_id": self._workers[0][1].engine_id,
        }

    def move_clock(self, seconds: float) -> None:
        """A lease ends a second after the timeout. Stopping on each side of the timeout lets a
        sender task's timer fire before the next sweep of the holds, as it does in real time."""
        for part in (seconds - 1.25, 0.5, 0.75) if seconds > 1.25 else (seconds,):
            self._cluster.clock.now += part
            self.loops.run_until_quiet()

    def _shut_down(self) -> None:
        """The worker half shuts down only when it is collected, and then waits for its sockets."""
        with self.loops.shutting_down():
            for process, worker in self._workers:
                with process.as_this_process():
                    worker.shutdown()
                worker.shutdown = lambda: None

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
            for layer, names in enumerate(write.sources)
            for name in names
        )

    @property
    def is_holding(self) -> bool:
        return bool(self._channel.held_pulls or self._transfers.writes or self.acks)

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
            if self._cluster.faults.strike("connect", names.copy, needs_peer=True):
                self._channel.disconnect(self._channel.held_pulls.pop(0).identity)
                continue
            if self._may_refuse:  # It is right to fail these, and wrong to give them other KV.
                self.journal.record_fault(names)
            self.delivered_at |= dict.fromkeys(names, self._cluster.clock.now)
            self._delivered.append(names)
            self._note_rejections(names)
            self._channel.deliver_pull()

    @step
    def move_bytes(self, request: str, layer: int | None = None) -> None:
        """Let the request's oldest write happen, or the one that has this layer."""
        # Under a deployment it may have one for each rank and chunk.
        for write in self._writes_of(request, layer)[: None if self._cluster.deployment else 1]:
            self._end(write)

    @step
    def fail_transfer(self, request: str, layer: int | None = None) -> None:
        """Make the write that `move_bytes` would choose return an error, and move nothing."""
        for write in self._writes_of(request, layer)[:1]:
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

    def release_everything(self, but: Collection[str] = ()) -> None:
        """The writes of only these requests stay held."""
        self.deliver_pulls()
        while free := [w for w in self._transfers.writes if not set() < self._sources(w) <= {*but}]:
            self._end(free[0])
        self.deliver_acks()

    def _strike(self, call: str, write: Write) -> str | None:
        how = self._cluster.faults.strike(call, lambda: self._sources(write), needs_peer=True)
        self.has_failed_write |= bool(how)
        return how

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
        return [w for w in self._transfers.writes if request in self._sources(w, layer)]

    def _sources(self, write: Write, layer: int | None = None) -> set[str]:
        return set().union(*write.sources) if layer is None else write.sources[layer]

    def _on_submit(self, write: Write) -> None:
        """P may free the blocks before the write happens."""
        prefill = self._cluster.prefill
        caches, tables = [each.cache for each in prefill.workers], prefill.block_tables.items()
        for layer in range(len(caches[0].layers)):
            read = set().union(*(write.blocks(each, layer, self._decode_reads) for each in caches))
            write.sources += [{prefill.names[e] for e, table in tables if read & {*table}}]

    def _names(self, messages: Iterable[HeldMessage | Connection]) -> list[str]:
        names = self._cluster.decode.names
        return sorted(names[each] for message in messages for each in message.request_ids)

    # On the loops' threads, while the test's thread waits for them.

    def _on_pull(self, pull: dict[str, Any]) -> None:
        kinds = set()
        for request_id, (_, needs_kv) in pull.items():
            name = self._cluster.decode.names[request_id]
            self.journal.signal(f"decode sends {'pull' if needs_kv else 'release'} {name}")
            if not name.endswith(REJECTED):
                kinds.add(needs_kv)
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
