"""Mooncake's network: the real transfer engine and the real ZMQ side channel.

Nothing is made up but a failed read. D's receiving thread stops before each read and before each
"done", and a step returns once the thread has stopped again.
"""

import os
import time
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from gen.rig.adapters.ascend_mooncake import npu, teardown
from gen.rig.adapters.ascend_mooncake.receiver import Receiver, StopPoint
from gen.rig.adapters.ascend_mooncake.transfer import TransferEngines
from gen.rig.cluster import Cluster
from gen.rig.errors import RigError
from gen.rig.isolation import require_only_loopback
from gen.rig.journal import step
from gen.rig.vllm.internals import rebind

_POLL_SECONDS = 0.001
_TIMEOUT_VARIABLES = ("VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT", "VLLM_NIXL_ABORT_REQUEST_TIMEOUT")


class MooncakeNetwork:
    name = "network"
    timeout_seconds = 480
    lease_seconds = timeout_seconds + 1  # A hold runs out only once it is older than the timeout.

    def __init__(self, cluster: Cluster) -> None:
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
        timeouts = dict.fromkeys(_TIMEOUT_VARIABLES, str(self.timeout_seconds))
        cluster.enter_context(mock.patch.dict(os.environ, timeouts))
        cluster.enter_context(mock.patch.object(torch, "npu", npu.TORCH_NPU, create=True))
        self._engines = cluster.enter_context(TransferEngines(module.global_te, self._may_read))
        teardown.end_with(cluster, module)
        cluster.callback(self._receiver.close)
        send, receive = module.ensure_zmq_send, module.ensure_zmq_recv

        def held_send(socket: Any, data: bytes, *peer: str) -> None:
            if module.DONE_RECVING_MSG in data:
                self._receiver.stop_at(StopPoint.DONE)
            send(socket, data, *peer)

        def patient_receive(socket: Any, *args: Any, **_: Any) -> Any:
            """Real time must not decide anything, however busy the machine is."""
            socket.poll(teardown.PATIENCE_SECONDS * 1000)
            return receive(socket, *args)

        clock = SimpleNamespace(
            time=cluster.clock.perf_counter,
            perf_counter=cluster.clock.perf_counter,
            sleep=lambda _: time.sleep(_POLL_SECONDS),  # It sleeps only between polls.
        )
        for name, replacement in {
            "time": clock,
            "queue": SimpleNamespace(Queue=lambda: self._receiver),
            "global_te": self._engines,
            "ensure_zmq_send": held_send,
            "ensure_zmq_recv": patient_receive,
        }.items():
            rebind(cluster, module.__name__, name, replacement)
        if hasattr(module, "MAX_REQUESTS_PER_PEER_HANDLER"):
            # Its pool serves one peer's jobs one by one, so the thread itself can serve them.
            pool = SimpleNamespace(submit=lambda function, *args: function(*args))
            rebind(cluster, module.__name__, "ThreadPoolExecutor", lambda **_: pool)

    @property
    def read_in_flight(self) -> str | None:
        return self._receiver.held_at(StopPoint.READ)

    @property
    def done_in_flight(self) -> str | None:
        return self._receiver.held_at(StopPoint.DONE)

    @property
    def awaiting_done(self) -> list[str]:
        """The job whose "done" is held back, and those that the thread has yet to take."""
        in_hand = self.done_in_flight
        return [in_hand, *self._receiver.queued] if in_hand else []

    @step
    def move_bytes(self, request: str) -> None:
        """Let the request's read happen now, if the thread has come to it."""
        if self._is_at(StopPoint.READ, request):
            self._read()

    @step
    def fail_transfer(self, request: str) -> None:
        if self._is_at(StopPoint.READ, request):
            self.journal.record_fault([request])
            self.failed.add(self._cluster.decode.request_id(request))
            self._read()

    @step
    def rush_next_read(self) -> None:
        """Let the next read run to its end as soon as D's worker has queued it."""
        self._rushes = True

    @step
    def deliver_done(self, request: str) -> None:
        """Let "done" reach P's sending thread, and its ACK come back."""
        if self._is_at(StopPoint.DONE, request):
            self._deliver()

    def release_everything(self) -> None:
        while point := self._receiver.wait():
            (self._read if point is StopPoint.READ else self._deliver)()

    def _is_at(self, point: StopPoint, request: str) -> bool:
        return self._receiver.held_at(point) == self._cluster.decode.request_id(request)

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
        if self._rushes and self._receiver.held_at(StopPoint.READ) == request_id:
            self._rushes = False
            self.rushed.add(request_id)
            self._read()

    def _may_read(self) -> bool:
        """Stop the receiving thread before a read, and return whether that is to succeed."""
        return self._receiver.stop_at(StopPoint.READ) not in self.failed
