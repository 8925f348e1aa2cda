"""NixlConnector's network: real nixl agents, whose messages and transfers are held back.

Nothing is made up but the faults. A transfer is posted, and a notification is handed over, only
when the test says so; handshakes run on the test's thread in the same way.
"""

import importlib
import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol
from unittest import mock

from vllm import envs
from zmq.error import Again

from gen.rig import environment
from gen.rig.adapters.nixl_pull import host_buffers, side_channel, turns
from gen.rig.adapters.nixl_pull.agent import Agent, Notification, Read, State
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.monitors.crashes import injected
from gen.rig.vllm import engine_core
from gen.rig.vllm.internals import rebind

_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
_PATIENCE_SECONDS = 20
_PORT = "VLLM_NIXL_SIDE_CHANNEL_PORT"


class Observer(Protocol):
    """Knows the requests, where the network knows only bytes."""

    def reader_of(self, read: Read) -> str | None: ...

    def on_load(self, read: Read, part: slice) -> None: ...

    def on_send(self, payload: bytes) -> None: ...


class NixlNetwork:
    name = "network"

    def __init__(self, cluster: Cluster, observer: Observer) -> None:
        self.journal, self._clock, self.observer = cluster.journal, cluster.clock, observer
        self._cluster, self.faults = cluster, cluster.faults
        self.options = dict(cluster.deployment.options) if cluster.deployment else {}
        self.holds_handshakes = True
        self.handshakes_done = 0
        self.next_post_fault: str | None = None
        self.refused: list[bytes] = []  # notifications
        self._to_refuse: set[str] = set()
        # By request: some of its bytes have moved; one of its handles has failed.
        self.moved: set[str | None] = set()
        self.failed: set[str | None] = set()
        self.agents: dict[str, Agent] = {}
        self.newest_engine: list[Agent] = []  # by rank
        self._ports: dict[Engine, int] = {}  # of the side channels
        self._dead_ports: set[int] = set()
        self._next_port: int | None = None
        self._handshakes: list[_Handshake] = []
        cluster.callback(self._close)
        is_package = importlib.util.find_spec(f"{_CONNECTORS}.nixl") is not None
        package = f"{_CONNECTORS}.{'nixl' if is_package else 'nixl_connector'}"
        worker = importlib.import_module(f"{package}.base_worker" if is_package else package)
        self._real_agent = worker.NixlWrapper
        if self._real_agent is None:
            raise RigError('nixl is not installed: run `make test`, or install ".[vllm]"')
        # Before these, a release had one fixed timeout, and P and D knew a request by one id.
        self.lease_seconds: float = getattr(envs, "VLLM_NIXL_ABORT_REQUEST_TIMEOUT", 30)
        self.names_remote_request = is_package or hasattr(worker, "RemoteMeta")
        self._buffer_device = environment.device()
        # Until it learnt where the CPU backend has the block size, it took the GPU's layout.
        self.wants_slots_first = not is_package and (
            environment.device() == "cuda"
            or "block_size_position"
            not in worker.NixlConnectorWorker.register_kv_caches.__code__.co_varnames
        )
        if engine_core.Worker.has_connector:
            self._stand_in(package, worker, is_package)

    def _stand_in(self, package: str, worker: Any, is_package: bool) -> None:
        cluster = self._cluster
        if not is_package and environment.device() not in worker._NIXL_SUPPORTED_DEVICE:
            # It knows no CPU. "cuda" makes it register the tensors as they are, here as DRAM.
            self._buffer_device = "cuda"
            cluster.enter_context(mock.patch.dict(worker._NIXL_SUPPORTED_DEVICE, cpu=("cuda",)))
            platform = type(worker.current_platform)
            cluster.enter_context(
                mock.patch.object(platform, "get_nixl_memory_type", lambda _: "DRAM")
            )
        rebind(cluster, package, "time", cluster.clock)
        rebind(cluster, package, "NixlWrapper", self._new_agent)
        rebind(cluster, package, "ThreadPoolExecutor", self._new_pool)
        rebind(cluster, package, "zmq_ctx", side_channel.around(worker.zmq_ctx, self.faults))
        if self.options.get("host_buffers"):
            self._buffer_device = "cpu"
            host_buffers.stand_in(cluster, package)

    def kv_transfer_config(self) -> dict[str, Any]:
        """The config for the next engine, whose agents then go into `newest_engine`."""
        if self._next_port:
            os.environ[_PORT], self._next_port = str(self._next_port), None
        self.newest_engine, self._newest_port = [], int(os.environ.get(_PORT, 0))
        extra: dict[str, Any] = {"kv_lease_duration": self.lease_seconds}
        if self.options.get("bidirectional"):
            extra |= {
                "bidirectional_kv_xfer": True,
                "decoder_kv_blocks_ttl": self.lease_seconds,
                "kv_recompute_threshold": turns.THRESHOLD,
            }
        return {
            "kv_connector": "NixlConnector",
            "kv_buffer_device": self._buffer_device,
            "kv_connector_extra_config": extra,
        }

    def take_over(self, killed: Engine) -> None:
        """The next engine will listen where this one did."""
        self._next_port = self._ports[killed]
        self._dead_ports.discard(self._next_port)

    def attach(self, engine: Engine) -> None:
        """Called with the engine that was built last."""
        agents, self._ports[engine] = self.newest_engine, self._newest_port
        for agent in agents:
            agent.owner = engine
            if self.options.get("host_buffers"):
                host_buffers.clear(agent.registered)

        def kill() -> None:
            self._dead_ports.add(self._ports[engine])
            self._handshakes[:] = [each for each in self._handshakes if each.agent not in agents]
            for agent in agents:
                agent.die()

        engine.on_kill.append(kill)

    @property
    def in_flight(self) -> list[Notification]:
        return [each for agent in self.agents.values() for each in agent.in_flight]

    @property
    def unread(self) -> list[Notification]:
        return [each for agent in self.agents.values() for each in agent.unread]

    @property
    def unreleased(self) -> list[Read]:
        """The transfer handles that a living connector has made and not given back."""
        return [read for a in self.agents.values() if not a.is_dead for read in a.reads.values()]

    @property
    def is_holding_up(self) -> bool:
        return bool(self._handshakes or self.in_flight)

    @property
    def held_up(self) -> set[str]:
        """A slow read does not count: nothing bounds how long a load takes."""
        named = {name for each in self.in_flight for name in self.concerned_by(each.payload)}
        return named | (self._needing_handshakes if self._handshakes else set())

    def view(self) -> View:
        reads = [
            read.request if read.rank is None else f"{read.request}/{read.rank}"
            for read in self.under_way()
            if read.request and not is_the_rigs_own(read.request)
        ]
        return {"network.reads": sorted(reads), "network.handshaking": bool(self._handshakes)}

    @step
    def complete_handshakes(self, rank: int | None = None) -> None:
        for handshake in self._take_handshakes(rank):
            if any(port in handshake.args for port in self._dead_ports):
                handshake.time_out()
            else:
                self.handshakes_done += handshake.run()

    @step
    def fail_handshakes(self, rank: int | None = None) -> None:
        for handshake in self._take_handshakes(rank):
            self.journal.record_fault(self._needing_handshakes)
            handshake.time_out()

    @step
    def move_bytes(self, request: str | None = None, rank: int | None = None) -> None:
        """Let the reads that are posted for a request, or for all, happen now."""
        for read in self.under_way(request, rank):
            read.move_rest()

    @step
    def move_half(self, request: str, rank: int | None = None) -> None:
        for read in self.under_way(request, rank):
            read.move_half()

    @step
    def fail_transfer(self, request: str, rank: int | None = None, sticks: bool = False) -> None:
        """Fail the posted transfers. With `sticks`, the first release of each handle raises."""
        for read in self.under_way(request, rank):
            self.journal.record_fault([read.request])
            read.sticks = sticks
            read.fail()

    @step
    def fail_next_post(self, disconnects: bool = False) -> None:
        self.next_post_fault = "down" if disconnects else "raises"

    @step
    def fail_next_notification(self, request: str) -> None:
        """Have send_notif raise for the next notification that has an id of this request's."""
        self._to_refuse.add(request)

    @step
    def reset_connections(self) -> None:
        """From now on, posting a transfer or a notification to a killed engine raises."""
        for agent in self.agents.values():
            agent.is_reset = agent.is_dead

    @step
    def deliver_notifications(self) -> None:
        for agent in self.agents.values():
            agent.unread += agent.in_flight
            agent.in_flight.clear()

    @step
    def lose_notifications(self) -> None:
        for agent in self.agents.values():
            for each in agent.in_flight:
                self.journal.record_fault(self._named_in(each.payload))
            agent.in_flight.clear()

    def excuse_refused_reads(self) -> None:
        """By design, D refuses new reads from a lost peer until the earlier ones have ended."""
        for agent in self.agents.values() if self._cluster.deployment else ():
            if not agent.is_dead and any(not read.is_released for read in agent.cut_off):
                engine = agent.owner
                waiting = engine.live - engine.received
                self.journal.record_fault(engine.names[each] for each in waiting)

    def release_everything(self) -> None:
        self.excuse_refused_reads()
        self.complete_handshakes()
        self.move_bytes()
        self.deliver_notifications()

    def refuses(self, notification: bytes) -> bool:
        named = self._named_in(notification)
        if self._to_refuse.isdisjoint(named):
            return False
        self._to_refuse.difference_update(named)
        self.refused.append(notification)
        self.journal.record_fault(named)
        return True

    def concerned_by(self, notification: bytes) -> set[str]:
        """The requests that it names, and those that share their hand-off."""
        named = set(self._named_in(notification))
        for name, route in self._cluster.router.routes.items():
            if not named.isdisjoint([route.source, *route.children]):
                named.add(name)
        return named

    def hurt_with(self, read: Read) -> set[str]:
        """Those that a fault of this transfer may hurt. A lost connection hurts all on it."""
        deployment = self._cluster.deployment
        if deployment and deployment.fault and deployment.fault[2] == "down":
            return self._cluster.under_way
        return self.concerned_by(read.notification) | {read.request or ""}

    def pump(self, notifications: int, is_moving: Callable[[], bool] = bool) -> None:
        """Drive nixl until the notifications have come and nothing is moving."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        # Checking a read is what makes nixl send its notification, so that comes first.
        while is_moving() or notifications:
            for agent in self.agents.values():
                for sender, payloads in agent.real.get_new_notifs().items():
                    agent.in_flight += [Notification(sender, p, self._clock.now) for p in payloads]
                    notifications -= len(payloads)
            if time.monotonic() > deadline:
                raise RigError(f"nixl made no progress in {_PATIENCE_SECONDS} s")

    def under_way(self, request: str | None = None, rank: int | None = None) -> list[Read]:
        _check_rank(rank)
        abandoned = [read for a in self.agents.values() if not a.is_dead for read in a.abandoned]
        return [
            read
            for read in self.unreleased + abandoned
            if read.state is State.POSTED
            and not read.source.is_dead
            and request in (None, read.request)
            and rank in (None, read.rank or 0)
        ]

    @property
    def _needing_handshakes(self) -> set[str]:
        """The requests that D has been sent, and about which one engine waits for the other."""
        cluster = self._cluster
        return cluster.awaiting_a_peer.intersection(cluster.decode.names.values())

    def _named_in(self, payload: bytes) -> list[str]:
        names = (each for engine in self._cluster.engines for each in engine.names.items())
        return [name for request_id, name in names if request_id.encode() in payload]

    def _take_handshakes(self, rank: int | None) -> Iterator["_Handshake"]:
        """Yield the pending handshakes one at a time, since the end of one may start another."""
        _check_rank(rank)
        while pending := [each for each in self._handshakes if rank in (None, each.rank)]:
            self._handshakes.remove(pending[0])
            yield pending[0]

    def _close(self) -> None:
        """An agent has many sockets open, too many to leave until the next full collection."""
        for agent in self.agents.values():
            agent.real = None

    def _new_agent(self, name: str, config: Any) -> Agent:
        config.enable_pthread, config.num_threads = False, 0  # Only `pump` makes progress.
        self.agents[name] = Agent(self, self._real_agent(name, config), self.newest_engine)
        return self.agents[name]

    def _new_pool(self, **_: Any) -> "HandshakePool":
        """A worker makes its agent first."""
        return HandshakePool(self, self.newest_engine[-1])


def _check_rank(rank: int | None) -> None:
    if rank not in (None, 0, 1):
        raise RigError(f"rank is 0 or 1, not {rank!r}")


@dataclass(frozen=True)
class _Handshake:
    agent: Agent
    future: Future[Any]
    function: Callable[..., Any]
    args: tuple[Any, ...]  # with the peer's port among them

    @property
    def rank(self) -> int:
        return self.agent.rank

    def run(self) -> bool:
        try:
            result = self.function(*self.args)
        except Exception as error:
            self.future.set_exception(error)
            return False
        self.future.set_result(result)
        return True

    def time_out(self) -> None:
        """Fail it with the error that the side channel raises when nobody answers."""
        self.future.set_exception(injected(Again()))


@dataclass(frozen=True)
class HandshakePool:
    network: NixlNetwork
    agent: Agent

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self.hold(future, function, args)
        return future

    def hold(self, future: Future[Any], function: Callable[..., Any], args: Any) -> None:
        self.network._handshakes.append(_Handshake(self.agent, future, function, args))
        if not self.network.holds_handshakes:
            self.network.complete_handshakes()

    def shutdown(self, wait: bool = True) -> None:
        pass
