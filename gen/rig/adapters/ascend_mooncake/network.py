"""Mooncake's network: the real transfer engine and the real ZMQ side channel, behind valves.

Nothing is made up but a failed read. D's receiving thread stops before each read and before each
"done", and a step returns once the thread has stopped again.
"""

import os
import time
from types import SimpleNamespace
from typing import Any
from unittest import mock

from gen.rig import environment
from gen.rig.adapters.ascend_mooncake import npu, teardown
from gen.rig.adapters.ascend_mooncake.receiver import Receiver, Valve
from gen.rig.adapters.ascend_mooncake.transfer import TransferEngines
from gen.rig.errors import RigError
from gen.rig.isolation import require_only_loopback
from gen.rig.journal import step
from gen.rig.prefill_decode import PrefillDecode
from gen.rig.vllm.internals import rebind

_POLL_SECONDS = 0.001


class MooncakeNetwork:
    name = "network"
    timeout_seconds = 480
    lease_seconds = timeout_seconds + 1  # A hold runs out only once it is older than the timeout.

    def __init__(self, cluster: PrefillDecode) -> None:
        require_only_loopback()
        self.journal, self._cluster = cluster.journal, cluster
        # What has happened to D's reads, by request id.
        self.queued: set[str] = set()
        self.reads: list[str] = []
        self.failed: set[str] = set()
        self.rushed: set[str] = set()
        self.delivered: set[str] = set()
        self._rushes = False
        self._receiver = Receiver(self._on_job)
        self._install(npu.connector_module())

    def _install(self, module: Any) -> None:
        cluster = self._cluster
        settings = {
            "MC_FORCE_TCP": "1",
            "MC_TCP_BIND_ADDRESS": environment.LOOPBACK,
            "VLLM_NIXL_ABORT_REQUEST_TIMEOUT": str(self.timeout_seconds),
        }
        cluster.enter_context(mock.patch.dict(os.environ, settings))
        self._engines = cluster.enter_context(TransferEngines(module.global_te, self._may_read))
        teardown.end_with(cluster, module)
        cluster.callback(self._receiver.close)
        send, receive = module.ensure_zmq_send, module.ensure_zmq_recv

        def valved_send(socket: Any, data: bytes) -> None:
            if module.DONE_RECVING_MSG in data:
                self._receiver.stop_at(Valve.DONE)
            send(socket, data)

        def patient_receive(socket: Any, poller: Any, timeout: float = 0) -> Any:
            """Real time must not decide anything, however busy the machine is."""
            return receive(socket, poller, timeout=teardown.PATIENCE_SECONDS)

        clock = SimpleNamespace(
            time=cluster.clock.perf_counter,
            perf_counter=cluster.clock.perf_counter,
            sleep=lambda _: time.sleep(_POLL_SECONDS),  # It sleeps only between polls.
        )
        for name, replacement in {
            "time": clock,
            "queue": SimpleNamespace(Queue=lambda: self._receiver),
            "global_te": self._engines,
            "ensure_zmq_send": valved_send,
            "ensure_zmq_recv": patient_receive,
        }.items():
            rebind(cluster, module.__name__, name, replacement)

    def kv_transfer_config(self, role: str, failure_policy: str) -> dict[str, Any]:
        """The connector never reports a failure, so there is none for a policy to handle."""
        one_rank = {"tp_size": 1, "dp_size": 1}
        return {
            "kv_connector": npu.CONNECTOR_NAME,
            "kv_role": role,
            "kv_port": environment.free_port(),
            "kv_connector_extra_config": {"prefill": one_rank, "decode": one_rank},
        }

    @property
    def read_in_flight(self) -> str | None:
        return self._receiver.held_at(Valve.READ)

    @property
    def done_in_flight(self) -> str | None:
        return self._receiver.held_at(Valve.DONE)

    @property
    def is_holding_up(self) -> bool:
        """A slow read does not count: nothing bounds how long a load takes."""
        return self.done_in_flight is not None

    @step
    def move_bytes(self, request: str) -> None:
        """Let the request's read happen now, if the thread has come to it."""
        if self._is_at(Valve.READ, request):
            self._read()

    @step
    def fail_transfer(self, request: str) -> None:
        if self._is_at(Valve.READ, request):
            self.journal.has_fault = True
            self.failed.add(self._cluster.decode.request_id(request))
            self._read()

    @step
    def rush_next_read(self) -> None:
        """Let the next read run to its end as soon as D's worker has queued it."""
        self._rushes = True

    @step
    def deliver_done(self, request: str) -> None:
        """Let "done" reach P's sending thread, and its ACK come back."""
        if self._is_at(Valve.DONE, request):
            self._deliver()

    def release_everything(self) -> None:
        while valve := self._receiver.wait():
            (self._read if valve is Valve.READ else self._deliver)()

    def _is_at(self, valve: Valve, request: str) -> bool:
        return self._receiver.held_at(valve) == self._cluster.decode.request_id(request)

    def _read(self) -> None:
        self._cluster.decode.check_blocks()  # The scheduler may just have given the block away.
        self.reads.append(self._receiver.open())
        if failures := self._engines.failures:
            raise RigError(f"Mooncake's transfer engine failed a read, with status {failures[0]}")
        self._cluster.decode.check_blocks()

    def _deliver(self) -> None:
        self.delivered.add(self._receiver.open())

    def _on_job(self, request_id: str) -> None:
        self.queued.add(request_id)
        if self._rushes and self._receiver.held_at(Valve.READ) == request_id:
            self._rushes = False
            self.rushed.add(request_id)
            self._read()

    def _may_read(self) -> bool:
        """On the receiving thread."""
        return self._receiver.stop_at(Valve.READ) not in self.failed
