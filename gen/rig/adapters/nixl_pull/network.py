"""NixlConnector's network: real nixl agents, with valves on what they send.

Nothing is made up but a failed read. A transfer is posted, and a notification is handed over, only
when the test says so; handshakes run on the test's thread in the same way.
"""

import contextlib
import importlib
import importlib.util
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any
from unittest import mock

from vllm import envs

from gen.rig import environment
from gen.rig.adapters import vllm_core
from gen.rig.adapters.seams import rebind
from gen.rig.clock import Clock
from gen.rig.errors import RigError
from gen.rig.journal import Journal, View, is_the_rigs_own, step

_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
_PATIENCE_SECONDS = 20


@dataclass(frozen=True)
class Notification:
    sender: str
    payload: bytes
    sent_at: float


@dataclass(eq=False)
class _Read:
    agent: "_Agent"
    handle: Any
    notification: bytes
    request: str | None
    descriptor: int  # the first on the reader
    state: str = "PROC"


class _Agent:
    """Stands between a connector and its real nixl agent."""

    def __init__(self, network: "NixlNetwork", real: Any) -> None:
        self.real, self._network = real, network
        self.in_flight: list[Notification] = []
        self.unread: list[Notification] = []
        self._prepared: dict[int, _Read] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def make_prepped_xfer(
        self, operation: str, side: Any, descs: Any, *args: Any, **kw: Any
    ) -> Any:
        handle = self.real.make_prepped_xfer(operation, side, descs, *args, **kw)
        request = self._network.reader_of(kw.get("notif_msg", b""), int(descs[0]))
        self._prepared[id(handle)] = _Read(
            self, handle, kw.get("notif_msg", b""), request, int(descs[0])
        )
        return handle

    def transfer(self, handle: Any) -> str:
        self._network.hold(self._prepared[id(handle)])
        return "PROC"

    def check_xfer_state(self, handle: Any) -> str:
        state = self._prepared[id(handle)].state
        return str(self.real.check_xfer_state(handle)) if state == "DONE" else state

    def release_xfer_handle(self, handle: Any) -> None:
        self._network.cancel(self._prepared.pop(id(handle)))
        self.real.release_xfer_handle(handle)

    def send_notif(self, agent: str, notif_msg: bytes) -> None:
        self._network.on_send(notif_msg)
        self.real.send_notif(agent, notif_msg=notif_msg)
        self._network.pump(notifications=1)

    def get_new_notifs(self) -> dict[str, list[bytes]]:
        by_sender: dict[str, list[bytes]] = {}
        for notification in self.unread:
            by_sender.setdefault(notification.sender, []).append(notification.payload)
        self.unread.clear()
        return by_sender


class NixlNetwork:
    name = "network"

    def __init__(
        self,
        stack: contextlib.ExitStack,
        clock: Clock,
        journal: Journal,
        reader_of: Callable[[bytes, int], str | None],
        on_load: Callable[[str | None, int], None],
        on_send: Callable[[bytes], None],
    ) -> None:
        self.on_send = on_send
        self.journal, self._clock, self._stack = journal, clock, stack
        self.reader_of, self._on_load = reader_of, on_load
        self.handshakes_done = 0
        self._agents: list[_Agent] = []
        self._reads: list[_Read] = []
        self._handshakes: list[tuple[Future[Any], Callable[[], Any]]] = []
        is_package = importlib.util.find_spec(f"{_CONNECTORS}.nixl") is not None
        package = f"{_CONNECTORS}.{'nixl' if is_package else 'nixl_connector'}"
        worker = importlib.import_module(f"{package}.base_worker" if is_package else package)
        self._real_agent = worker.NixlWrapper
        if self._real_agent is None:
            raise RigError('nixl is not installed: run `make test`, or install ".[vllm]"')
        # Before these, a release had one fixed timeout, and P and D knew a request by one id.
        self.lease_seconds: float = getattr(envs, "VLLM_NIXL_ABORT_REQUEST_TIMEOUT", 30)
        self.names_remote_request = is_package or hasattr(worker, "RemoteMeta")
        self._buffer_device = "cpu"
        # Until it learnt where the CPU backend has the block size, it took the GPU's layout.
        self.wants_slots_first = not is_package and (
            "block_size_position"
            not in worker.NixlConnectorWorker.register_kv_caches.__code__.co_varnames
        )
        if not vllm_core.Worker.has_connector:
            return
        if not is_package and "cpu" not in worker._NIXL_SUPPORTED_DEVICE:
            # It knows no CPU. "cuda" makes it register the tensors as they are, here as DRAM.
            self._buffer_device = "cuda"
            stack.enter_context(mock.patch.dict(worker._NIXL_SUPPORTED_DEVICE, cpu=("cuda",)))
            platform = type(worker.current_platform)
            stack.enter_context(
                mock.patch.object(platform, "get_nixl_memory_type", lambda _: "DRAM")
            )
        rebind(stack, package, "time", clock)
        rebind(stack, package, "NixlWrapper", self._new_agent)
        rebind(stack, package, "ThreadPoolExecutor", lambda **_: _HandshakePool(self._handshakes))

    def kv_transfer_config(self, role: str, failure_policy: str) -> dict[str, Any]:
        """For the next engine to be built, which takes its port from the environment."""
        port = {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(environment.free_port())}
        self._stack.enter_context(mock.patch.dict(os.environ, port))
        return {
            "kv_connector": "NixlConnector",
            "kv_role": role,
            "kv_buffer_device": self._buffer_device,
            "kv_load_failure_policy": failure_policy,
            "kv_connector_extra_config": {"kv_lease_duration": self.lease_seconds},
        }

    @property
    def in_flight(self) -> list[Notification]:
        return [each for agent in self._agents for each in agent.in_flight]

    @property
    def unread(self) -> list[Notification]:
        return [each for agent in self._agents for each in agent.unread]

    @property
    def is_holding_up(self) -> bool:
        """A slow read does not count: nothing bounds how long a load takes."""
        return bool(self._handshakes or self.in_flight)

    def view(self) -> View:
        reads = [r.request for r in self._reads if r.request and not is_the_rigs_own(r.request)]
        return {"network.reads": sorted(reads), "network.handshaking": bool(self._handshakes)}

    @step
    def complete_handshakes(self) -> None:
        while self._handshakes:
            future, handshake = self._handshakes.pop(0)
            try:
                result = handshake()
            except Exception as error:
                future.set_exception(error)
            else:
                self.handshakes_done += 1
                future.set_result(result)

    @step
    def move_bytes(self, request: str | None = None) -> None:
        """Let the reads that are posted for a request, or for all, happen now."""
        for read in self._take(request):
            self._on_load(read.request, read.descriptor)
            read.agent.real.transfer(read.handle)
            self.pump(int(bool(read.notification)), read)
            self.on_send(read.notification)
            read.state = "DONE"

    @step
    def fail_transfer(self, request: str) -> None:
        for read in self._take(request):
            self.journal.has_fault = True
            read.state = "ERR"

    @step
    def deliver_notifications(self) -> None:
        for agent in self._agents:
            agent.unread += agent.in_flight
            agent.in_flight.clear()

    def release_everything(self) -> None:
        self.complete_handshakes()
        self.move_bytes()
        self.deliver_notifications()

    def hold(self, read: _Read) -> None:
        self._reads.append(read)

    def cancel(self, read: _Read) -> None:
        self._reads = [other for other in self._reads if other is not read]

    def pump(self, notifications: int, read: _Read | None = None) -> None:
        """Drive nixl until the notifications have come and the read has ended."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        # Checking a read is what makes nixl send its notification, so that comes first.
        while (read and read.agent.real.check_xfer_state(read.handle) == "PROC") or notifications:
            for agent in self._agents:
                for sender, payloads in agent.real.get_new_notifs().items():
                    agent.in_flight += [Notification(sender, p, self._clock.now) for p in payloads]
                    notifications -= len(payloads)
            if time.monotonic() > deadline:
                raise RigError(f"nixl made no progress in {_PATIENCE_SECONDS} s")

    def _take(self, request: str | None) -> list[_Read]:
        taken = [read for read in self._reads if request in (None, read.request)]
        self._reads = [read for read in self._reads if read not in taken]
        return taken

    def _new_agent(self, name: str, config: Any) -> _Agent:
        config.enable_pthread, config.num_threads = False, 0  # Only `pump` makes progress.
        self._agents.append(_Agent(self, self._real_agent(name, config)))
        return self._agents[-1]


@dataclass(frozen=True)
class _HandshakePool:
    jobs: list[tuple[Future[Any], Callable[[], Any]]]

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        self.jobs.append((Future(), lambda: function(*args)))
        return self.jobs[-1][0]

    def shutdown(self, wait: bool = True) -> None:
        pass
